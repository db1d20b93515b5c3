package play

import (
	"context"
	"errors"
	"slices"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/kubelet"
)

// podRules has what removes the kubelet's rules that keep pods from doing well. A Reset removes them too.
type podRules []func(context.Context) error

// lacksPods reports whether an audit's run has a workload whose pods cannot do well. A reconcile may rightly poll for them without end.
func (t *trial) lacksPods() bool {
	records, _ := t.running.History().Since(t.run.Steps[0].Began) // a step that has lost records fails
	isWorkload := func(r *history.Record) bool { return r.Change != nil && facts.IsWorkload(r.Change.Resource) }
	return t.plan.Pods != "" && (len(t.pods) > 0 || !t.HasNodes()) && slices.ContainsFunc(records, isWorkload)
}

// setPods changes what becomes of pods, unless pods is empty or the cluster has no nodes.
func (t *trial) setPods(ctx context.Context, pods plan.Pods) error {
	nodes := t.cluster.Kubelet()
	if pods == "" || nodes == nil {
		return nil
	}
	var lasting, rules []kubelet.Rule
	if len(t.run.Steps) == 0 {
		// A case may make up the name of a Secret, which says nothing about the operator. And much comes only after an operator's
		// first Job, or after a helper pod that is not restarted. A pod that the sample controls may be the workload itself, so that one keeps running.
		lasting = []kubelet.Rule{
			kubelet.IgnoreMissing{}, kubelet.Finish{Match: kubelet.Match{Selector: batchv1.JobNameLabel}}, kubelet.Finish{Match: kubelet.Match{Standalone: true}},
		}
	}
	switch pods {
	case plan.PodsHeld:
		rules = []kubelet.Rule{kubelet.HoldStart{}}
	case plan.PodsUnready:
		rules = []kubelet.Rule{kubelet.Unready{}}
	case plan.JobsFail:
		for key := range t.run.End().Live() {
			if key.Resource != facts.Jobs {
				continue
			}
			// The Job controller would pause for minutes between its attempts.
			if err := t.doChore(ctx, facts.Chore{Object: key, Patch: []byte(`[{"op":"add","path":"/spec/backoffLimit","value":0}]`)}); err != nil {
				return err
			}
			itsPods := batchv1.ControllerUidLabel + "=" + string(t.run.End().Get(key).GetUID())
			rules = append(rules, kubelet.Finish{Match: kubelet.Match{Selector: itsPods}, Code: 1})
		}
	case plan.PendingPodsHeld:
		for _, pod := range t.run.End().Pods(facts.IsPending) {
			rules = append(rules, kubelet.HoldStart{Match: kubelet.Match{Namespace: pod.Namespace, Name: pod.Name}})
		}
	}
	earlier := t.pods
	t.pods = nil
	for i, rule := range slices.Concat(lasting, rules) {
		remove, err := nodes.AddRule(ctx, rule)
		if err != nil {
			return err
		}
		if i >= len(lasting) {
			t.pods = append(t.pods, remove)
		}
	}
	for _, remove := range earlier {
		if err := remove(ctx); err != nil && !errors.Is(err, kubelet.ErrNoMatch) {
			return err
		}
	}
	return nil
}
