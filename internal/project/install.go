package project

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/base/logs"
)

const crdKind = "CustomResourceDefinition"

// install is what a project puts on a cluster.
type install struct {
	paths   []string
	crds    []*crd
	objects []samples.Object
	// containers has those of its Deployments and StatefulSets.
	containers []*program
	// skipped has the objects that the settings leave out, as KIND/NAME.
	skipped, notes []string
	hasChart       bool
}

func (in *install) String() string { return strings.Join(in.paths, " and ") }

// all returns the install's objects of a built-in kind.
func all[T any](in *install, kinds ...string) (typed []*T) {
	for _, o := range in.objects {
		if t := new(T); slices.Contains(kinds, o.GetKind()) && runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, t) == nil {
			typed = append(typed, t)
		}
	}
	return typed
}

// How fit an install is to be the project's, from worst to best.
const (
	unfit = iota
	// ownWithoutRights has a container whose program is known, and no role for it.
	ownWithoutRights
	// unknownController has a container that may change custom resources, and whose program is not known.
	unknownController
	// ownWithRights has a known program with a role, which may change only built-in kinds or lacks a ConfigMap that it mounts.
	ownWithRights
	// strangeController and strangeComplete are as the next two, for a container that may change none of the repository's own kinds.
	strangeController
	strangeComplete
	// ownController has a known program that may change custom resources.
	ownController
	// complete also configures webhooks, or is in a repository that has none.
	complete
)

func (in *install) grade(shipsWebhooks bool) (grade int) {
	hasWebhooks := !shipsWebhooks || slices.ContainsFunc(in.objects, isWebhookConfiguration)
	for _, c := range in.containers {
		switch isController := c.rights.customWrites() > 0; {
		case c.isKnown() && isController && in.missingConfigMap(c) != "":
			grade = max(grade, ownWithRights)
		case c.isKnown() && isController && c.isStranger && hasWebhooks:
			grade = max(grade, strangeComplete)
		case c.isKnown() && isController && c.isStranger:
			grade = max(grade, strangeController)
		case c.isKnown() && isController && hasWebhooks:
			return complete
		case c.isKnown() && isController:
			grade = max(grade, ownController)
		case c.isKnown() && len(c.rights) > 0:
			grade = max(grade, ownWithRights)
		case isController:
			grade = max(grade, unknownController)
		case c.isKnown():
			grade = max(grade, ownWithoutRights)
		}
	}
	return grade
}

// countListed returns for how many of some CRDs one of the install's containers may list the objects.
func (in *install) countListed(crds []*crd) int {
	return len(those(crds, func(crd *crd) bool {
		return slices.ContainsFunc(in.containers, func(c *program) bool { return c.rights.allow(resourceOf(crd), "list") })
	}))
}

// listsMoreOf reports whether the install's roles cover more of another's CRDs than that one's own do. A project that
// ships a chart may let the roles of its kustomization fall behind.
func (in *install) listsMoreOf(other *install) bool {
	return in.countListed(other.crds) > other.countListed(other.crds)
}

// missingConfigMap returns one without which a program's pod could not start, and that the install lacks, or "".
func (in *install) missingConfigMap(c *program) string {
	for _, v := range c.pod.Spec.Volumes {
		isThere := func(o samples.Object) bool { return o.GetKind() == "ConfigMap" && o.GetName() == v.ConfigMap.Name }
		if v.ConfigMap != nil && !ptr.Deref(v.ConfigMap.Optional, false) && !slices.ContainsFunc(in.objects, isThere) {
			return v.ConfigMap.Name
		}
	}
	return ""
}

// chooseInstall renders the install that the settings name, or else the repository's in turn, and takes the first of the fittest.
func (p *Project) chooseInstall(ctx context.Context) (err error) {
	mains := findMains(ctx, p.repo)
	p.ownGroups = groupsOf(p.repo)
	if len(p.settings.Install) > 0 {
		p.install, err = p.render(ctx, mains, p.settings.Install...)
		return err
	}
	shipsWebhooks := false
	for range p.repo.manifestsWith(ctx, "sideEffects:") { // every admission webhook has this field
		shipsWebhooks = true
		break
	}
	var failures []string
	best := unfit
	for place := range p.places(ctx) {
		// Only an overlay beside a working install is worth trying for its webhooks.
		if best == ownController && (topDir(place[0]) != topDir(p.install.paths[0]) || manifest.IsManifestName(path.Base(place[0]))) {
			continue
		}
		in, err := p.render(ctx, mains, place...)
		if err != nil {
			failures = append(failures, "\n- "+strings.ReplaceAll(err.Error(), "\n", "\n  "))
		} else if grade := in.grade(shipsWebhooks); grade > best || grade == best && (grade == complete || grade == strangeComplete) && in.listsMoreOf(p.install) {
			p.install, best = in, grade
		}
		if best == complete && p.install.countListed(p.install.crds) == len(p.install.crds) {
			break
		}
	}
	if err := context.Cause(ctx); err != nil || best >= unknownController || best > unfit && len(failures) == 0 {
		return err
	}
	what := "found no kustomization, chart or manifest that installs an operator with its roles"
	if len(failures) > 0 {
		what += ", among those that can be rendered. These cannot:" + strings.Join(failures[:min(3, len(failures))], "")
	}
	return p.cannotTell(what, "install: [PATH]  # kustomizations, charts, files or directories", "values: {}       # for a chart")
}

func topDir(name string) string { return strings.Split(name, "/")[0] }

// places yields what may be an install. It reads the repository's manifests only once the kustomizations and charts are through.
func (p *Project) places(ctx context.Context) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		templated := p.templatedPlaces()
		for _, dir := range templated {
			if !yield([]string{dir}) {
				return
			}
		}
		for _, place := range p.plainPlaces(ctx, sets.New(templated...)) {
			if !yield(place) {
				return
			}
		}
	}
}

// templatedPlaces returns kubebuilder's config, and then other kustomizations and charts, with kustomize's bases after their overlays.
func (p *Project) templatedPlaces() (dirs []string) {
	for _, name := range p.repo.files {
		if base := path.Base(name); !isTestData(name) && (base == chartFile || slices.Contains(manifest.KustomizationNames, base)) {
			dirs = append(dirs, path.Dir(name))
		}
	}
	slices.SortStableFunc(dirs, func(a, b string) int {
		return cmp.Or(
			firstIf(topDir(a) == "config", topDir(b) == "config"), firstIf(path.Base(a) == "default", path.Base(b) == "default"),
			firstIf(path.Base(a) != "base", path.Base(b) != "base"),
		)
	})
	return dirs
}

// plainPlaces returns the files with a workload, then their directories unless those are templated, and last such a directory with those beside it that have roles.
func (p *Project) plainPlaces(ctx context.Context, templated sets.Set[string]) (all [][]string) {
	var dirs []string
	withRoles := sets.New[string]()
	for name, text := range p.repo.manifestsWith(ctx, "") {
		dir, has := path.Dir(name), func(part string) bool { return bytes.Contains(text, []byte(part)) }
		if has("roleRef:") {
			withRoles.Insert(dir)
		}
		isWorkload := func(kind string) bool { return has("kind: " + kind) }
		if !has("serviceAccount") || isTestData(name) || manifest.HasTemplate(text) || !slices.ContainsFunc(workloadKinds, isWorkload) {
			continue
		}
		if all = append(all, []string{name}); dir != "." && !templated.Has(dir) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range dirs {
		all = append(all, []string{dir})
	}
	for _, dir := range dirs {
		if beside := those(sets.List(withRoles), func(other string) bool { return other != dir && other != "." && path.Dir(other) == path.Dir(dir) }); len(beside) > 0 {
			all = append(all, append([]string{dir}, beside...))
		}
	}
	return all
}

// render reads the paths as one install. Of two objects with one name the later counts, as with `kubectl apply`.
func (p *Project) render(ctx context.Context, mains []*mainPackage, paths ...string) (*install, error) {
	in, last := &install{paths: paths}, map[string]manifest.Object{}
	var order []string
	for _, name := range paths {
		logs.Info(ctx, "rendering "+name)
		objects, err := p.read(ctx, in, name)
		for i := 0; i < len(objects) && err == nil; i++ {
			var head struct {
				Metadata struct {
					Namespace string `json:"namespace"`
					Name      string `json:"name"`
				} `json:"metadata"`
			}
			err = objects[i].Into(&head)
			id := objects[i].Kind + "/" + head.Metadata.Name
			if slices.Contains(p.settings.Skip, id) {
				in.skipped = append(in.skipped, id)
				continue
			}
			if id += " " + head.Metadata.Namespace; last[id].JSON == nil {
				order = append(order, id)
			}
			last[id] = objects[i]
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	for _, id := range order {
		if err := in.add(last[id]); err != nil {
			return nil, err
		}
	}
	in.fillInNamespaces()
	p.findContainers(in, mains)
	return in, nil
}

func (p *Project) read(ctx context.Context, in *install, name string) ([]manifest.Object, error) {
	if _, err := os.Stat(filepath.Join(p.repo.path(name), chartFile)); err == nil {
		in.hasChart = true
		return renderChart(ctx, in, p.repo.path(name), p.settings.Values)
	}
	objects, err := manifest.Read(ctx, p.repo.path(name))
	if err == nil && len(objects) == 0 && len(p.settings.Install) > 0 {
		err = errors.New("it has no Kubernetes object")
	}
	return slices.DeleteFunc(objects, func(o manifest.Object) bool { return o.Unlisted }), err
}

func (in *install) add(m manifest.Object) error {
	if m.Kind == crdKind {
		crd, err := decodeCRD(m)
		in.crds = append(in.crds, crd)
		return err
	}
	o, err := samples.Decode(m)
	if err != nil {
		return err
	}
	// Helm creates a hook only at the events that it names.
	if events, isHook := o.GetAnnotations()["helm.sh/hook"]; !isHook || strings.Contains(events, "install") {
		in.objects = append(in.objects, o)
	}
	return nil
}

// fillInNamespaces puts each object that names none into that of the first workload, as `kubectl apply -n` would.
// The server drops it from a cluster-scoped object.
func (in *install) fillInNamespaces() {
	home := ""
	for _, o := range in.objects {
		if slices.Contains(workloadKinds, o.GetKind()) {
			home = cmp.Or(home, o.GetNamespace())
		}
	}
	if in.hasChart {
		home = cmp.Or(home, chartNamespace)
	}
	for _, o := range in.objects {
		o.SetNamespace(cmp.Or(o.GetNamespace(), home, defaultNamespace))
		// A kustomization may leave the namespace of a binding's account to the user's overlay.
		subjects, _ := o.Object["subjects"].([]any)
		for _, item := range subjects {
			if subject, _ := item.(map[string]any); subject["kind"] == rbacv1.ServiceAccountKind && subject["namespace"] == nil {
				subject["namespace"] = o.GetNamespace()
			}
		}
	}
}

func decodeCRD(m manifest.Object) (*crd, error) {
	decoded := &crd{}
	if err := m.Into(decoded); err != nil {
		return nil, fmt.Errorf("%s: %w", m.File, m.Invalid(err))
	}
	if m.APIVersion != "apiextensions.k8s.io/v1" || len(decoded.Spec.Versions) == 0 {
		return nil, fmt.Errorf("%s: CRD %s is not a whole one of apiextensions.k8s.io/v1", m.File, decoded.Name)
	}
	return decoded, nil
}
