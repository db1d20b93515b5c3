package project

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/manifest"
)

// SettingsFile is the file in a repository's root whose content wins over what is found out.
const SettingsFile = "steadyenv.yaml"

// fileSettings is the content of [SettingsFile], as docs/projects.md describes it.
type fileSettings struct {
	Install  paths                      `json:"install"`
	Values   map[string]any             `json:"values"`
	CRDs     paths                      `json:"crds"`
	Samples  paths                      `json:"samples"`
	Skip     []string                   `json:"skip"`
	Operator string                     `json:"operator"`
	Programs map[string]programSettings `json:"programs"`
	Hosts    map[string]string          `json:"hosts"`
}

type programSettings struct {
	Package    string            `json:"package"`
	BuildFlags []string          `json:"buildFlags"`
	Command    []string          `json:"command"`
	Args       []string          `json:"args"`
	Env        map[string]string `json:"env"`
	Mounts     map[string]string `json:"mounts"`
}

// paths is written as one path or as a list.
type paths []string

func (p *paths) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	return json.Unmarshal(text, (*[]string)(p))
}

func (p *Project) readSettings(context.Context) error {
	data, err := os.ReadFile(p.repo.path(SettingsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		_, err = manifest.Parse(data) // for its limits, and its words for a broken file
	}
	if err == nil {
		err = yaml.UnmarshalStrict(data, &p.settings)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", SettingsFile, err)
	}
	for name, program := range p.settings.Programs {
		if program.Package != "" && len(program.Command) > 0 {
			return fmt.Errorf("%s: the program %s has both a package and a command", SettingsFile, name)
		}
	}
	return nil
}

// Settings returns the text of a [SettingsFile] with what has been found out, and with the other keys as comments.
func (p *Project) Settings() string {
	var text strings.Builder
	fmt.Fprintf(&text, `# How steadyenv runs this project. What is left out here, it finds out by itself.

# Kustomizations, charts, files or directories. Everything but the operator's own workloads is applied.
install: %s
# values: {replicaCount: 1}       # for a chart
# crds: [hack/other-crds]         # CRDs that the install lacks
# skip: [ConfigMap/example]       # what to leave out of the install, or of the CRDs that are supplied

# The containers that run, as WORKLOAD/CONTAINER, and the one among them that is under test.
operator: %s
programs:
`, quoted(p.install.paths), quoted(p.operator.name))
	for _, program := range p.programs() {
		fmt.Fprintf(&text, "  %s:\n    package: %s\n    # args: %s\n", quoted(program.name), quoted(program.source.name()), quoted(program.args))
	}
	fmt.Fprintf(&text, `    # command: [python, main.py]   # in place of package, for another language
    # env: {LOG_LEVEL: debug}
    # mounts: {/etc/operator: hack/config}
    # buildFlags: [-tags=example]

# Samples are found anywhere in the repository, by their kind: %s.
# samples: [examples/basic.yaml]

# The operator can reach only loopback. A host can be led to a stand-in there.
# hosts: {"api.example.com:443": "127.0.0.1:8443"}
`, strings.Join(strings.Fields(kube.Enumerate(namesOf(p.kinds))), " "))
	return text.String()
}

// quoted returns a decoded value as one line of YAML.
func quoted(value any) string {
	text, _ := json.Marshal(value) // what was decoded can be encoded
	return string(text)
}
