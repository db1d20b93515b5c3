package ages

import (
	"bytes"
	"io"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

const (
	transition = "lastTransitionTime"
	// freshFor is how long an operator may take from setting a condition to writing it.
	freshFor = 10 * time.Second
)

// DateConditions moves the conditions that a write sets from real time onto the cluster's clock.
// Helpers such as meta.SetStatusCondition read time.Now, which does not move in the test's process.
func DateConditions(c *running.Cluster, x *tap.Exchange) {
	lead := c.Clock().Skipped()
	storage, attached := c.Storage()
	if lead == 0 || attached != nil || !x.Stores || x.Route.Server.Host != c.Host() {
		return
	}
	sent, contentType := decodeBody(x)
	fresh := slices.DeleteFunc(conditionsIn(sent), func(condition map[string]any) bool {
		return x.Sent.Sub(timeOf(condition)).Abs() > min(lead/2, freshFor)
	})
	if len(fresh) == 0 {
		return
	}
	// A condition that is stored already has been set before the FastForward, however recent its time is.
	record, err := storage.Etcd.Get(x.HTTP.Context(), store.KeyOf(x.GVR.GroupResource(), x.Namespace, x.Name))
	if err != nil {
		return
	}
	var stored []map[string]any
	if record != nil {
		object, err := codec.Object(record.Value)
		if err != nil {
			return
		}
		stored = conditionsIn(object.Object)
	}
	for _, condition := range fresh {
		if !slices.ContainsFunc(stored, func(old map[string]any) bool { return isSame(old, condition) }) {
			condition[transition] = timeOf(condition).Add(lead).UTC().Format(time.RFC3339)
		}
	}
	body, _ := json.Marshal(sent) // it has just been decoded
	x.HTTP.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	x.HTTP.Body, x.HTTP.ContentLength, x.HTTP.Header = io.NopCloser(bytes.NewReader(body)), int64(len(body)), x.HTTP.Header.Clone()
	x.HTTP.Header.Set("Content-Type", contentType)
}

// decodeBody returns a write's object or patch, or nil, and the content type under which the server takes that as JSON.
func decodeBody(x *tap.Exchange) (body any, contentType string) {
	if json.Unmarshal(x.Body, &body) == nil {
		return body, x.HTTP.Header.Get("Content-Type")
	}
	if object, _ := codec.Object(x.Body); object != nil && x.Verb != "patch" {
		return object.Object, runtime.ContentTypeJSON
	}
	return nil, ""
}

// conditionsIn returns the conditions at any depth of a decoded value.
func conditionsIn(value any) (conditions []map[string]any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			conditions = append(conditions, conditionsIn(item)...)
		}
	case map[string]any:
		if !timeOf(value).IsZero() {
			return append(conditions, value)
		}
		for _, field := range value {
			conditions = append(conditions, conditionsIn(field)...)
		}
	}
	return conditions
}

func timeOf(condition map[string]any) time.Time {
	text, _ := condition[transition].(string)
	at, _ := time.Parse(time.RFC3339, text) // the zero time stands for none
	return at
}

func isSame(a, b map[string]any) bool {
	return reflect.DeepEqual(a["type"], b["type"]) && reflect.DeepEqual(a["status"], b["status"]) && timeOf(a).Equal(timeOf(b))
}
