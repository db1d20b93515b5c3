package evidence

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// Extension ends the names of the files that hold evidence.
const Extension = ".json.gz"

// Save writes the evidence to a file, without the values of Secrets.
func (e *Evidence) Save(file string) error {
	hidden, hider := *e, e.Hider.Numbered()
	hidden.Runs = map[string][]*played.Run{}
	for key, runs := range e.Runs {
		for _, r := range runs {
			hidden.Runs[key] = append(hidden.Runs[key], r.Hidden(hider))
		}
	}
	// The case has manifests, among them Secrets, so it is hidden in a copy.
	data, err := json.Marshal(e.Case)
	hidden.Case = plan.Case{}
	if err := cmp.Or(err, kjson.Unmarshal(data, &hidden.Case)); err != nil {
		return err
	}
	var objects []plan.Object
	if s := hidden.Case.Sample; s != nil {
		objects = append(slices.Clone(s.Needs), s.Object)
	}
	for _, step := range hidden.Case.Plan.Steps {
		objects = append(objects, step.Objects...)
	}
	for _, o := range objects {
		hider.HideIn(o.Content, o.Resource == secrets.Resource)
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if err := cmp.Or(json.NewEncoder(w).Encode(&hidden), w.Close(), os.MkdirAll(filepath.Dir(file), 0o700)); err != nil {
		return err
	}
	return os.WriteFile(file, packed.Bytes(), 0o600)
}

// Load reads what [Evidence.Save] has written.
func Load(file string) (*Evidence, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	r, err := gzip.NewReader(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	e := &Evidence{}
	data, err := io.ReadAll(r)
	if err := cmp.Or(err, kjson.Unmarshal(data, e)); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return e, nil
}
