// Package project reads a repository's install, programs and samples, and puts them on a cluster.
package project

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/search/report"
	"github.com/steadyenv/steadyenv/operator"
)

// Options has what the caller knows better than the repository.
type Options struct {
	// Command's fields win over those found for the operator, and its Env, Hosts and Mounts are added to them.
	Command operator.Command
	// InProcess is set if the caller runs the operator in this process, so that it needs no program.
	InProcess bool
	// Instrument, if set, edits the operator's command, if that is a package.
	Instrument func(operator.Command) operator.Command
}

// Project is what has been found out about a repository.
type Project struct {
	// Notes says in sentences what has been passed over, and why.
	Notes []string
	// UnservedWebhooks has the install's configurations with a webhook that no program serves.
	UnservedWebhooks []manifest.Object

	options  Options
	repo     *repository
	settings fileSettings
	install  *install
	// operator is the program under test, and beside has the others that run.
	operator *program
	beside   []*program
	// ownGroups has the API groups that the repository's Go code defines.
	ownGroups sets.Set[string]
	// kinds has those that the operator works on, and supplied has the CRDs that the install lacks.
	kinds, supplied []*crd
	// spareCertificate has the files of a TLS Secret.
	spareCertificate map[string][]byte
}

type crd = apiextensionsv1.CustomResourceDefinition

// Open finds out how the repository at dir installs and runs its operator. It builds and starts nothing.
// Where it cannot tell, its error has the lines to add to steadyenv.yaml.
func Open(ctx context.Context, dir string, options Options) (_ *Project, err error) {
	p := &Project{options: options}
	logs.Info(ctx, "reading the project", "dir", dir)
	if p.repo, err = scan(ctx, dir); err != nil {
		return nil, err
	}
	steps := []func(context.Context) error{p.readSettings, p.chooseInstall, p.choosePrograms, p.issueCertificates, p.resolvePods, p.findKinds}
	for _, step := range steps {
		if err := cmp.Or(step(ctx), context.Cause(ctx)); err != nil {
			return nil, err
		}
	}
	for _, line := range p.summary() {
		logs.Info(ctx, line)
	}
	return p, nil
}

// Namespace returns the operator's namespace. It may watch no other, so samples go there.
func (p *Project) Namespace() string { return p.operator.pod.Namespace }

// Workload returns where the operator runs once the project is installed on a real cluster.
func (p *Project) Workload() report.Workload {
	c := p.operator
	if c.kind == "" {
		return report.Workload{}
	}
	return report.Workload{Namespace: c.pod.Namespace, Name: strings.ToLower(c.kind) + "/" + c.workload, Container: c.container.Name}
}

// SamplePaths returns the files and directories of samples that steadyenv.yaml names.
func (p *Project) SamplePaths() (paths []string) {
	for _, path := range p.settings.Samples {
		paths = append(paths, p.repo.path(path))
	}
	return paths
}

func (p *Project) programs() []*program { return slices.Concat([]*program{p.operator}, p.beside) }

func (p *Project) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// summary says in a few lines what has been found.
func (p *Project) summary() []string {
	lines := []string{fmt.Sprintf("the install is %s, with %d CRDs and %d other objects", p.install, len(p.install.crds), len(p.install.objects))}
	for _, program := range p.programs() {
		role := "beside it runs"
		if program == p.operator {
			role = "the operator is"
		}
		lines = append(lines, fmt.Sprintf("%s %s, with %d webhooks: %s", role, program.name, len(program.webhookPaths), program.commandLine()))
	}
	if len(p.supplied) > 0 {
		lines = append(lines, "the CRDs that are supplied: "+kube.Enumerate(namesOf(p.supplied)))
	}
	return append(lines, p.Notes...)
}

func namesOf(crds []*crd) (names []string) {
	for _, crd := range crds {
		names = append(names, crd.Name)
	}
	return names
}

// cannotTell returns an error that says what is unknown, and which lines of the settings would tell.
func (p *Project) cannotTell(what string, lines ...string) error {
	return fmt.Errorf("%s\nAdd lines such as these to %s:\n\n%s", what, filepath.Join(p.repo.given, SettingsFile), strings.Join(lines, "\n"))
}
