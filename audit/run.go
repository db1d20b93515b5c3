package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/search"
)

// Run audits an operator, from the cluster's state at the call. It leaves the cluster as it found it.
//
// Findings are not errors. It is an error if there is no sample, if the server refuses
// one, or if none can be judged, as when the operator needs a service that is not there.
func Run(ctx context.Context, c *cluster.Cluster, cfg Config) (*explore.Report, error) {
	report, err := run(ctx, c, &cfg)
	if err != nil {
		return nil, fmt.Errorf("auditing: %w", err)
	}
	return report, nil
}

func run(ctx context.Context, c *cluster.Cluster, cfg *Config) (*explore.Report, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	env, err := settings.From(ctx)
	if err != nil {
		return nil, err
	}
	a := &auditor{cfg: cfg, coverage: newCoverage(), proposed: sets.New[string](), hasNodes: c.Kubelet() != nil}
	a.logs.cursors = map[*cluster.Cluster]*logCursor{}
	a.limit, a.replay = cmp.Or(cfg.MaxPerCheck, defaultMaxPerCheck), cmp.Or(env.Replay, cfg.Replay)
	if a.limit < 0 || a.replay != "" {
		a.limit = math.MaxInt
	}
	if err := a.load(ctx, c); err != nil {
		return nil, err
	}
	granted, err := permissionsOf(ctx, c, cfg)
	if err != nil {
		return nil, err
	}
	report, err := search.Run[explore.Finding](ctx, c, cfg.search(), a)
	if err != nil {
		return nil, err
	}
	report.NotTried, report.Untried = report.NotTried+len(a.coverage.untried), append(report.Untried, a.coverage.untried...)
	report.Coverage = a.coverage.lines(report.Untried, granted)
	return (*explore.Report)(report), nil
}

// auditor is one audit. It proposes the cases of all checks to the engine.
type auditor struct {
	cfg      *Config
	limit    int
	replay   string
	hasNodes bool
	crds     []*crdstate.CRD
	subjects []*subject
	coverage *coverage
	logs     logReader
	// proposed has what is tried once for a kind, and not for each of its samples.
	proposed sets.Set[string]
}

// isFirst reports whether nothing of that description has been proposed yet, and remembers it.
func (a *auditor) isFirst(description ...any) bool {
	key := fmt.Sprintln(description...)
	defer a.proposed.Insert(key)
	return !a.proposed.Has(key)
}

// isAccepted reports whether a known finding names the case, which no limit may then leave out.
func (a *auditor) isAccepted(name string) bool {
	return slices.ContainsFunc(a.cfg.Accept, func(line string) bool { return search.AcceptedCase(line) == name })
}

// load reads the samples, and looks up their kinds.
func (a *auditor) load(ctx context.Context, c *cluster.Cluster) error {
	rc, err := running.Of(c)
	if err != nil {
		return err
	}
	if a.crds, err = rc.CRDs().List(ctx); err != nil {
		return err
	}
	read, err := samples.Read(rc.Loading(ctx), a.cfg.Samples, a.cfg.Objects, c.Scheme())
	if err != nil {
		return err
	}
	var served []samples.Object
	resources := map[schema.GroupVersionKind]string{}
	for _, o := range read {
		kind := o.GroupVersionKind()
		mapping, err := c.Client().RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
		if err != nil && o.Unlisted {
			a.coverage.say("Passed over %s, which its kustomization leaves out: %v.", o, err)
			continue
		} else if err != nil {
			return fmt.Errorf("%s: the cluster does not serve that kind; is its CRD installed? %w", o, err)
		}
		o.SetNamespace(cmp.Or(o.GetNamespace(), metav1.NamespaceDefault))
		if mapping.Scope.Name() == meta.RESTScopeNameRoot {
			o.SetNamespace("")
		}
		served, resources[kind] = append(served, o), mapping.Resource.GroupResource().String()
	}
	crdOf := func(o samples.Object) int {
		return slices.IndexFunc(a.crds, func(crd *crdstate.CRD) bool { return crd.Name == resources[o.GroupVersionKind()] })
	}
	grouped, err := samples.Group(ctx, served, func(o samples.Object) bool { return crdOf(o) >= 0 })
	if err != nil {
		return err
	}
	for _, sample := range grouped {
		s := &subject{auditor: a, Sample: sample}
		s.key = history.Object{Resource: resources[sample.GroupVersionKind()], Namespace: sample.GetNamespace(), Name: sample.GetName()}
		if i := crdOf(sample.Object); i >= 0 {
			// The index has no schemas.
			if s.crd, err = rc.Clients().CRDs.CustomResourceDefinitions().Get(ctx, a.crds[i].Name, metav1.GetOptions{}); err != nil {
				return err
			}
		}
		a.subjects = append(a.subjects, s)
	}
	if len(a.subjects) == 0 {
		return fmt.Errorf("there is no sample to audit in %s", cmp.Or(strings.Join(a.cfg.Samples, ", "), "Objects"))
	}
	return nil
}

// check proposes the cases of one kind for a sample that works as it is.
type check func(*subject, context.Context, *search.Lab) ([]search.Case, error)

var checks = []check{
	(*subject).restCases, (*subject).specCases, (*subject).repairCases, (*subject).deletionCases, (*subject).neighbourCases,
	(*subject).recoveryCases, (*subject).versionCases, (*subject).upgradeCases, (*subject).raceCases,
}

// Cases implements [search.Check].
func (a *auditor) Cases(ctx context.Context, lab *search.Lab) (all []search.Case, err error) {
	var obstacles []error
	for _, s := range a.subjects {
		if a.replay != "" && !strings.HasPrefix(a.replay, s.Name+": ") {
			continue
		}
		logs.Info(ctx, "trying a sample", "sample", s.Name)
		works, err := s.survey(ctx, lab)
		if errors.As(err, new(obstacle)) {
			obstacles = append(obstacles, fmt.Errorf("%s: %w", s.Object, err))
			a.coverage.say("%s was not audited: %v.", s.Name, err)
			continue
		} else if err != nil {
			return nil, err
		}
		s.surveyed, all = true, append(all, s.sampleCase())
		for i := 0; works && i < len(checks); i++ {
			cases, err := checks[i](s, ctx, lab)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", s.Object, err)
			}
			all = append(all, cases...)
		}
	}
	if len(all) == 0 {
		return nil, errors.Join(obstacles...)
	}
	return all, nil
}
