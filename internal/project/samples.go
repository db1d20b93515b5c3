package project

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/control/running"
)

const samplesDir = "config/samples/"

// maxCandidates bounds the samples of one kind that are proposed.
const maxCandidates = 5

// Samples is what the repository has of the operator's kinds.
type Samples struct {
	// Candidates has a few of each kind, which differ most. The kinds take turns.
	Candidates []samples.Sample
	// Examples has all that the server accepts.
	Examples []samples.Object
}

// FindSamples installs the CRDs, and looks for objects of the operator's kinds. For a kind that has none, it makes the least valid one.
// Unless it is to choose candidates, it only collects the examples.
// It must come before [Project.Deploy], whose webhooks would refuse every object while the operator is down.
func (p *Project) FindSamples(ctx context.Context, c *cluster.Cluster, choose bool) (found Samples, err error) {
	rc, err := running.Of(c)
	if err != nil {
		return found, err
	}
	logs.Info(ctx, "installing the CRDs, and looking for samples")
	if err := p.installCRDs(ctx, rc); err != nil {
		return found, err
	}
	everything := p.findExamples(ctx, c)
	var byKind [][]*example
	for _, crd := range p.kinds {
		accepted, err := p.acceptedOf(ctx, rc, crd, everything)
		if err != nil {
			return found, err
		}
		for _, e := range accepted {
			found.Examples = append(found.Examples, e.Object)
		}
		if kept := those(accepted, p.isSafeToRun); len(kept) < len(accepted) && choose {
			p.note("%d examples of %s were passed over, since they have an address and the operator runs without the agent's fence. Name one in samples to use it.",
				len(accepted)-len(kept), crd.Spec.Names.Kind)
			accepted = kept
		}
		if len(accepted) == 0 && choose {
			if accepted, err = p.madeUp(ctx, rc, crd, everything); err != nil {
				return found, err
			}
		}
		byKind = append(byKind, accepted)
	}
	if !choose {
		return found, nil
	}
	// The kind whose examples set the most fields is likely the main one.
	slices.SortStableFunc(byKind, func(a, b []*example) int { return countFields(b...) - countFields(a...) })
	for i := range byKind {
		byKind[i] = mostDifferent(byKind[i])
	}
	names := sets.New[string]()
	for turn := range maxCandidates {
		for _, ofKind := range those(byKind, func(ofKind []*example) bool { return len(ofKind) > turn }) {
			sample, err := p.complete(ctx, rc, ofKind[turn], everything)
			if err != nil {
				return found, err
			}
			if names.Has(sample.Name) {
				sample.Name += " in " + strings.ReplaceAll(sample.File, ":", " at line ")
			}
			if !names.Has(sample.Name) {
				names.Insert(sample.Name)
				found.Candidates = append(found.Candidates, sample)
			}
		}
	}
	if len(found.Candidates) == 0 {
		return found, p.cannotTell(strings.Join(append([]string{"found no sample for the operator"}, p.Notes...), "\n"), "samples: [PATH]")
	}
	logs.Info(ctx, fmt.Sprintf("found %d examples of %d kinds, and chose %d as samples", len(found.Examples), len(p.kinds), len(found.Candidates)))
	return found, nil
}

// isSafeToRun keeps an operator that nothing fences in from the services that a manual names. The project has written config/samples to be applied.
func (p *Project) isSafeToRun(e *example) bool {
	if p.executable(p.operator).Package != "" || strings.HasPrefix(e.File, samplesDir) {
		return true
	}
	hasAddress := false
	samples.Walk(facts.Content(e.Unstructured), func(key string, part any) {
		text, isText := part.(string)
		hasAddress = hasAddress || isText && !strings.Contains(text, e.GroupVersionKind().Group) && vary.IsAddress(key, text)
	})
	return !hasAddress
}

// acceptedOf returns the distinct examples of a kind that the server accepts, and notes those that it refuses.
func (p *Project) acceptedOf(ctx context.Context, rc *running.Cluster, crd *crd, everything []*example) ([]*example, error) {
	contents := sets.New[string]()
	distinct := those(everything, func(e *example) bool {
		if e.resource.GroupResource() != resourceOf(crd) {
			return false
		}
		content := quoted(e.Object.Object)
		defer contents.Insert(content)
		return len(contents) < maxExamples && !contents.Has(content)
	})
	if err := tryOnServer(ctx, rc, distinct); err != nil {
		return nil, err
	}
	accepted := those(distinct, func(e *example) bool { return e.refusal == nil })
	if refused := those(distinct, func(e *example) bool { return e.refusal != nil }); len(refused) > 0 {
		var files []string
		for _, e := range refused {
			files = append(files, e.File)
		}
		p.note("The server refuses %d of %d examples of %s, which were passed over: %s. The first is %v.",
			len(refused), len(distinct), crd.Spec.Names.Kind, kube.Enumerate(slices.Compact(files)), refused[0].refusal)
	}
	return accepted, nil
}

// madeUp returns the first example of a kind that the server accepts without its unknown fields.
// Otherwise it returns the least object of the kind, unless the server refuses that too.
func (p *Project) madeUp(ctx context.Context, rc *running.Cluster, crd *crd, everything []*example) ([]*example, error) {
	for _, e := range those(everything, func(e *example) bool { return e.resource.GroupResource() == resourceOf(crd) && e.refusal != nil }) {
		if pruned, err := e.dryRun(ctx, rc, metav1.FieldValidationIgnore); err == nil && p.isSafeToRun(e) {
			e.Object.Object["spec"], e.refusal = pruned.Object["spec"], nil
			return []*example{e}, nil
		}
	}
	made := []*example{p.leastOf(crd)}
	if err := tryOnServer(ctx, rc, made); err != nil || made[0].refusal == nil {
		return made, err
	}
	p.note("No sample of %s was found, and the server refuses the least one that its schema suggests: %v.", crd.Spec.Names.Kind, made[0].refusal)
	return nil, nil
}

// mostDifferent chooses the most typical example in config/samples, the most typical one in any manifest, and then
// each time the one with the most new fields. It leaves out one that would add no field.
func mostDifferent(examples []*example) (chosen []*example) {
	// A test's later steps and a kustomization's patches repeat an object with only the fields that they change.
	most := 0
	for _, e := range examples {
		most = max(most, countFields(e))
	}
	examples = those(examples, func(e *example) bool {
		mayBePart := e.hasNamesake || e.Object.Object["spec"] == nil && !strings.HasPrefix(e.File, samplesDir)
		return !mayBePart || 10*countFields(e) >= most
	})
	fields, uses := map[*example]sets.Set[string]{}, map[string]int{}
	for _, e := range examples {
		fields[e] = fieldsOf(e.Object.Object["spec"], "", sets.New(e.GetAPIVersion()))
		for field := range fields[e] {
			uses[field]++
		}
	}
	covered := sets.New[string]()
	take := func(among []*example, score func(*example) int) {
		if len(among) == 0 {
			return
		}
		if best := slices.MaxFunc(among, func(a, b *example) int { return score(a) - score(b) }); !covered.IsSuperset(fields[best]) {
			chosen, covered = append(chosen, best), covered.Union(fields[best])
		}
	}
	// A field speaks for an example if over a third of all have it, and otherwise against it.
	typicality := func(e *example) (sum int) {
		for field := range fields[e] {
			sum += 3*uses[field] - len(examples)
		}
		return sum
	}
	take(those(examples, func(e *example) bool { return strings.HasPrefix(e.File, samplesDir) }), typicality)
	take(those(examples, func(e *example) bool { return manifest.IsManifestName(path.Base(e.File)) }), typicality)
	if len(chosen) == 0 {
		take(examples, typicality)
	}
	for range maxCandidates - len(chosen) {
		take(examples, func(e *example) int { return len(fields[e].Difference(covered)) })
	}
	return chosen
}

func countFields(examples ...*example) int {
	fields := sets.New[string]()
	for _, e := range examples {
		fieldsOf(e.Object.Object["spec"], "", fields)
	}
	return len(fields)
}

// fieldsOf adds the paths of a value's fields to a set.
func fieldsOf(value any, prefix string, to sets.Set[string]) sets.Set[string] {
	switch value := value.(type) {
	case map[string]any:
		for key, part := range value {
			fieldsOf(part, prefix+"."+key, to.Insert(prefix+"."+key))
		}
	case []any:
		for _, item := range value {
			fieldsOf(item, prefix, to)
		}
	}
	return to
}

// complete makes a sample of an example. It gets the other kinds in its file, and the nearest objects
// that it refers to, without those that the server refuses.
func (p *Project) complete(ctx context.Context, rc *running.Cluster, subject *example, everything []*example) (samples.Sample, error) {
	groups, kinds := sets.New[string](), sets.New[schema.GroupKind]()
	for _, crd := range p.kinds {
		groups.Insert(crd.Spec.Group)
		kinds.Insert(schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind})
	}
	nearest := slices.SortedStableFunc(slices.Values(everything), func(a, b *example) int {
		return cmp.Compare(commonPrefix(b.File, subject.File), commonPrefix(a.File, subject.File))
	})
	pool, taken := []samples.Object{subject.Object}, sets.New[string]()
	for _, e := range nearest {
		id, inFile := e.GetKind()+"/"+e.GetName(), e.File == subject.File
		isHelper := groups.Has(e.resource.Group) || e.GetKind() == "Secret" || e.GetKind() == "ConfigMap"
		// Of the objects that a name or a selector would find all over the repository, only the nearest is meant.
		labelled := e.GetKind() + quoted(e.GetLabels())
		isTaken := taken.Has(id) || !inFile && len(e.GetLabels()) > 0 && groups.Has(e.resource.Group) && taken.Has(labelled)
		if e.refusal == nil && e.GetKind() != subject.GetKind() && !isTaken && (inFile || isHelper) && p.isSafeToRun(e) {
			taken.Insert(id, labelled)
			pool = append(pool, samples.Object{Unstructured: e.Unstructured, File: e.File, Unlisted: !inFile})
		}
	}
	grouped, err := samples.Group(ctx, pool, func(o samples.Object) bool { return kinds.Has(o.GroupVersionKind().GroupKind()) })
	if err != nil {
		return samples.Sample{}, err
	}
	helpers := those(everything, func(e *example) bool {
		return slices.ContainsFunc(slices.Concat(grouped[0].Needs, grouped[0].Others), func(o samples.Object) bool { return o.Unstructured == e.Unstructured })
	})
	if err := tryOnServer(ctx, rc, helpers); err != nil || !slices.ContainsFunc(helpers, func(e *example) bool { return e.refusal != nil }) {
		return grouped[0], err
	}
	return p.complete(ctx, rc, subject, everything)
}

func commonPrefix(a, b string) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}
