package project

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/settings"
)

// useVerbs show that a program needs a kind to be served.
var useVerbs = []string{"watch", "list", "create"}

// findKinds supplies the CRDs that the programs' roles name and the install lacks, and tells which kinds the operator works on.
func (p *Project) findKinds(ctx context.Context) error {
	for _, path := range p.settings.CRDs {
		given, err := crdinstall.Load(ctx, crdinstall.Paths(p.repo.path(path)))
		if err != nil {
			return fmt.Errorf("%s: %w", SettingsFile, err)
		}
		for _, crd := range given {
			p.install.crds = append(slices.DeleteFunc(p.install.crds, named(crd.Object.Name)), crd.Object)
		}
	}
	p.supplyFrom(ctx, p.repo)
	shipped := slices.Concat(p.install.crds, p.supplied)
	p.kinds = those(shipped, func(crd *crd) bool {
		written := resourceOf(crd)
		if slices.ContainsFunc(crd.Spec.Versions, func(v crdVersion) bool { return v.Subresources != nil && v.Subresources.Status != nil }) {
			written.Resource += "/status"
		}
		return p.operator.rights.allow(written, "update", "patch")
	})
	// A repository keeps other projects' CRDs for its tests, and the operator may write those kinds as children.
	if isOwn := func(crd *crd) bool { return p.ownGroups.Has(crd.Spec.Group) }; slices.ContainsFunc(p.kinds, isOwn) {
		p.kinds = those(p.kinds, func(crd *crd) bool { return isOwn(crd) || slices.Contains(p.install.crds, crd) })
	}
	if len(p.kinds) == 0 {
		p.kinds = shipped
	}
	for _, c := range p.programs() {
		if c.source != nil && len(p.lacking()) > 0 {
			if err := p.supplyFromModules(ctx, c.source); err != nil {
				return err
			}
		}
	}
	var mentioned []schema.GroupVersionKind
	for _, o := range p.install.objects {
		mentioned = append(mentioned, o.GroupVersionKind())
	}
	if own := p.operator.source; own != nil && len(p.lacking()) > 0 {
		for _, source := range own.sources {
			mentioned = append(mentioned, spelledKinds(source())...)
		}
	}
	for _, kind := range mentioned {
		p.supplySchemaless(kind, !strings.HasPrefix(kind.Kind, "Cluster"))
	}
	if lacking := those(p.lacking(), func(name string) bool { return !strings.Contains(name, "*") }); len(lacking) > 0 {
		p.note("The roles name kinds for which no CRD was found: %s.", kube.Enumerate(lacking))
	}
	return nil
}

type crdVersion = apiextensionsv1.CustomResourceDefinitionVersion

func named(name string) func(*crd) bool { return func(crd *crd) bool { return crd.Name == name } }

func resourceOf(crd *crd) schema.GroupResource {
	return schema.GroupResource{Group: crd.Spec.Group, Resource: crd.Spec.Names.Plural}
}

// lacks reports whether a program may use a custom resource that has no CRD yet.
// OpenShift's are never supplied, since operators take them as the sign that they run there.
func (p *Project) lacks(r schema.GroupResource) bool {
	return isCustom(r.Group) && !strings.HasSuffix(r.Group, ".openshift.io") &&
		!slices.ContainsFunc(slices.Concat(p.install.crds, p.supplied), named(r.String())) &&
		!slices.Contains(p.settings.Skip, crdKind+"/"+r.String()) &&
		slices.ContainsFunc(p.programs(), func(c *program) bool { return c.rights.allow(r, useVerbs...) })
}

// lacking returns the resources in the programs' roles that have no CRD yet. A wildcard stands for itself.
func (p *Project) lacking() []string {
	names := sets.New[string]()
	for _, c := range p.programs() {
		for _, resource := range those(c.rights.custom(useVerbs...).UnsortedList(), p.lacks) {
			names.Insert(resource.String())
		}
	}
	return sets.List(names)
}

// supplyFrom takes the CRDs that are lacking from the files of a repository or a module.
func (p *Project) supplyFrom(ctx context.Context, r *repository) {
	if len(p.lacking()) == 0 {
		return
	}
	for name, text := range r.manifestsWith(ctx, "kind: "+crdKind) {
		// Files of CRDs are large, so only one that has a wanted name is parsed.
		if !slices.ContainsFunc(bytes.Split(text, []byte("\n  name: "))[1:], func(rest []byte) bool {
			line, _, _ := bytes.Cut(rest, []byte("\n"))
			return p.lacks(schema.ParseGroupResource(strings.Trim(string(line), "\"' \r")))
		}) {
			continue
		}
		for _, o := range objectsIn(name, text) {
			if found, err := decodeCRD(o); err == nil && p.lacks(resourceOf(found)) {
				// Its conversion webhook is not among the programs, and the labels of one from a chart may have placeholders.
				found.Spec.Conversion, found.Labels = nil, nil
				p.supplied = append(p.supplied, found)
			}
		}
	}
}

var (
	versionDir  = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?$`)
	groupMarker = regexp.MustCompile(`\+groupName=(\S+)`)
	listType    = regexp.MustCompile(`(?m)^type (\w+)List struct`)
)

// builtInModules have API packages whose kinds need no CRD.
var builtInModules = []string{"k8s.io/api", "k8s.io/apimachinery", "k8s.io/apiserver", "k8s.io/client-go"}

// supplyFromModules looks at the API packages that a program is built with. It takes their kinds' CRDs from their modules, and
// makes up one without a schema for each kind that is still lacking.
func (p *Project) supplyFromModules(ctx context.Context, m *mainPackage) error {
	logs.Info(ctx, "looking for other projects' kinds in the Go modules of "+m.name())
	list := exec.Command("go", "list", "-e", "-deps", "-f", "{{with .Module}}{{.Path}}\t{{.Dir}}\t{{$.Dir}}{{end}}", m.inModule())
	list.Dir = p.repo.path(m.module)
	if s, _ := settings.From(ctx); s.Offline { // a bad setting is reported when a cluster starts
		list.Env = append(os.Environ(), "GOPROXY=off")
	}
	out, err := output(ctx, list)
	searched := sets.New("", p.repo.root)
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		if len(fields) != 3 || slices.Contains(builtInModules, fields[0]) || !versionDir.MatchString(filepath.Base(fields[2])) {
			continue
		}
		for kind, namespaced := range kindsIn(fields[2]) {
			if _, lacking := p.lackingResource(kind); lacking && !searched.Has(fields[1]) {
				searched.Insert(fields[1])
				if module, err := scan(ctx, fields[1]); err == nil {
					p.supplyFrom(ctx, module)
				}
			}
			p.supplySchemaless(kind, namespaced)
		}
	}
	slices.SortFunc(p.supplied, func(a, b *crd) int { return strings.Compare(a.Name, b.Name) })
	return err
}

// groupsOf returns the API groups that a repository's own packages define.
func groupsOf(r *repository) sets.Set[string] {
	groups, seen := sets.New[string](), sets.New[string]()
	for _, name := range r.files {
		if dir := path.Dir(name); path.Ext(name) == ".go" && versionDir.MatchString(path.Base(dir)) && !seen.Has(dir) {
			seen.Insert(dir)
			for kind := range kindsIn(r.path(dir)) {
				groups.Insert(kind.Group)
			}
		}
	}
	return groups
}

// sourceIn returns the text of the Go files in a directory, without the tests.
func sourceIn(dir string) string {
	var source []byte
	entries, _ := os.ReadDir(dir) // the caller has just found it
	for _, entry := range entries {
		if name := entry.Name(); filepath.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go") {
			data, _ := os.ReadFile(filepath.Join(dir, name)) // a file that cannot be read fails the build
			source = append(source, data...)
		}
	}
	return string(source)
}

// kindsIn reads an API package by the markers of Kubernetes' generators. It returns whether each kind is namespaced.
func kindsIn(dir string) map[schema.GroupVersionKind]bool {
	source := sourceIn(dir)
	kinds, group := map[schema.GroupVersionKind]bool{}, groupMarker.FindStringSubmatch(source)
	for _, match := range listType.FindAllStringSubmatch(source, -1) {
		if before, _, found := strings.Cut(source, "\ntype "+match[1]+" struct"); found && group != nil {
			markers := before[strings.LastIndex(before, "\n}")+1:]
			isGlobal := strings.Contains(markers, "+genclient:nonNamespaced") || strings.Contains(markers, "scope=Cluster")
			kinds[schema.GroupVersionKind{Group: group[1], Version: filepath.Base(dir), Kind: match[1]}] = !isGlobal
		}
	}
	return kinds
}

var (
	kindLiteral  = regexp.MustCompile(`Group:\s*("[^"]+"|\w+),\s*Version:\s*("[^"]+"|\w+),\s*Kind:\s*("[^"]+"|\w+)`)
	textConstant = regexp.MustCompile(`\b(\w+)\s*=\s*("[^"]+")`)
)

// spelledKinds returns the kinds that a package spells out for its unstructured objects, with strings or with its own constants.
func spelledKinds(source string) (kinds []schema.GroupVersionKind) {
	constants := sync.OnceValue(func() [][]string { return textConstant.FindAllStringSubmatch(source, -1) })
	valueOf := func(expression string) string {
		if i := slices.IndexFunc(constants(), func(constant []string) bool { return constant[1] == expression }); i >= 0 {
			expression = constants()[i][2]
		}
		text, _ := strconv.Unquote(expression) // it is empty for a variable
		return text
	}
	for _, match := range kindLiteral.FindAllStringSubmatch(source, -1) {
		if kind := (schema.GroupVersionKind{Group: valueOf(match[1]), Version: valueOf(match[2]), Kind: valueOf(match[3])}); versionDir.MatchString(kind.Version) && kind.Kind != "" {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// lackingResource returns the resource of a kind, if that is lacking.
func (p *Project) lackingResource(kind schema.GroupVersionKind) (_ schema.GroupResource, lacking bool) {
	for _, crd := range slices.Concat(p.install.crds, p.supplied) {
		if crd.Spec.Group == kind.Group && crd.Spec.Names.Kind == kind.Kind {
			return resourceOf(crd), false
		}
	}
	guessed, singular := meta.UnsafeGuessKindToResource(kind)
	if p.lacks(guessed.GroupResource()) {
		return guessed.GroupResource(), true
	}
	singular.Resource += "s"
	return singular.GroupResource(), p.lacks(singular.GroupResource())
}

const schemalessReason = "unapproved, a stand-in without a schema"

// supplySchemaless supplies a CRD that accepts anything, or adds a version to such a one.
func (p *Project) supplySchemaless(kind schema.GroupVersionKind, namespaced bool) {
	resource, lacking := p.lackingResource(kind)
	if lacking {
		made := &crd{}
		made.Name, made.Annotations = resource.String(), map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: schemalessReason}
		made.Spec.Group, made.Spec.Names.Kind, made.Spec.Names.Plural = kind.Group, kind.Kind, resource.Resource
		if made.Spec.Scope = apiextensionsv1.ClusterScoped; namespaced {
			made.Spec.Scope = apiextensionsv1.NamespaceScoped
		}
		p.supplied = append(p.supplied, made)
	}
	for _, made := range those(p.supplied, named(resource.String())) {
		hasVersion := slices.ContainsFunc(made.Spec.Versions, func(v crdVersion) bool { return v.Name == kind.Version })
		if !hasVersion && made.Annotations[apiextensionsv1.KubeAPIApprovedAnnotation] == schemalessReason {
			anything := &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: ptr.To(true)}
			made.Spec.Versions = append(made.Spec.Versions, crdVersion{
				Name: kind.Version, Served: true, Storage: lacking, Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: anything},
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
			})
		}
	}
}
