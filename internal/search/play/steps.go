package play

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/run/settle"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// do carries out a step of the plan.
func (t *trial) do(ctx context.Context, n int) error {
	step := t.plan.Step(n)
	switch {
	case n == 0 && t.plan.Previous:
		return t.startOperator(ctx, &t.cfg.Previous)
	case n == 0:
		return t.startOperator(ctx, &t.cfg.Operator)
	case step.Action == plan.Call:
		return t.call(ctx, t.run.StepName(n), t.cfg.Calls[step.Number])
	case step.Pods == plan.PodsRun:
		// The pods may start only once the step is done.
		return cmp.Or(t.act(ctx, step), t.setPods(ctx, step.Pods))
	}
	if err := t.setPods(ctx, step.Pods); err != nil {
		return err
	}
	return t.act(ctx, step)
}

func (t *trial) act(ctx context.Context, step plan.Step) error {
	if len(step.Objects) > 0 {
		t.present().Target = step.Objects[0].Key()
	}
	switch step.Action {
	case plan.Create:
		return skipIfRefused(t.create(ctx, step))
	case plan.Change:
		err := skipIfRefused(t.change(ctx, step.Objects[0].With(step.Edits...)))
		if step.MayBeRefused && errors.Is(err, errSkip) {
			t.present().Refusals, err = map[int]string{0: err.Error()}, nil
		}
		return err
	case plan.Delete, plan.Garble, plan.Nudge:
		return skipIfRefused(t.harm(ctx, step))
	case plan.TryCreate, plan.TryChange:
		return t.tryEdits(ctx, step)
	case plan.Resync:
		return t.resync(ctx, step.Objects[0].Key(), step.Number)
	case plan.Autoscale:
		return cmp.Or(skipIfRefused(t.autoscale(ctx)), t.idle(ctx), t.resync(ctx, step.Objects[0].Key(), 1))
	case plan.Restart:
		return t.restartSeveralTimes(ctx, step.Duration)
	case plan.Skip:
		return t.jump(ctx, step.Duration)
	case plan.Convert:
		return t.convert(ctx, step)
	case plan.Upgrade:
		return t.upgrade(ctx)
	}
	return nil
}

// present returns the record of the step that is being done.
func (t *trial) present() *played.Step { return &t.run.Steps[t.run.Last()] }

// skipIfRefused turns a refusal into the end of a case that does not apply. A webhook's panic is no refusal.
func skipIfRefused(err error) error {
	if err == nil || errors.Is(err, errSkip) || facts.IsPanic(err.Error()) {
		return err
	}
	return fmt.Errorf("%w: %w", errSkip, err)
}

// create also makes the namespaces that are missing. As kubectl does, it has the server refuse unknown fields of a file.
func (t *trial) create(ctx context.Context, step plan.Step) error {
	namespaces := sets.New("", metav1.NamespaceDefault)
	for key, object := range t.run.End().Live() {
		// The controller that would end the deletion of a namespace may not be running.
		if key.Resource == "namespaces" && object.GetDeletionTimestamp() != nil {
			return errSkip
		}
	}
	for _, o := range step.Objects {
		object, options := o.With(step.Edits...).Unstructured(), []client.CreateOption{}
		t.specs[o.Key()] = object.DeepCopy()
		if o.File != "" && len(step.Edits) == 0 {
			options = append(options, client.FieldValidation(metav1.FieldValidationStrict))
		}
		if name := object.GetNamespace(); !namespaces.Has(name) {
			namespaces.Insert(name)
			if err := client.IgnoreAlreadyExists(t.client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})); err != nil {
				return fmt.Errorf("%s: %w", o, err)
			}
		}
		if err := t.client.Create(ctx, object, options...); err != nil && (o.Resource != "namespaces" || !apierrors.IsAlreadyExists(err)) {
			return fmt.Errorf("%s: %w", o, err)
		}
	}
	return nil
}

// change gives an object the whole spec of another, so that its defaults are filled in anew, as at a creation.
// If the server refuses that, it changes only what differs, as kubectl apply does, since a webhook may fill in a field only at a creation.
func (t *trial) change(ctx context.Context, o plan.Object) error {
	to := o.Unstructured()
	from := cmp.Or(t.specs[o.Key()], to)
	exchanged := func(now, from, to map[string]string) map[string]string {
		maps.DeleteFunc(now, func(key, _ string) bool { return from[key] != "" })
		return labels.Merge(now, to)
	}
	err := t.update(ctx, to, func(now *unstructured.Unstructured) {
		maps.DeleteFunc(now.Object, func(key string, _ any) bool { return key != "metadata" && key != "status" })
		maps.Copy(now.Object, facts.Content(to))
		now.SetLabels(exchanged(now.GetLabels(), from.GetLabels(), to.GetLabels()))
		now.SetAnnotations(exchanged(now.GetAnnotations(), from.GetAnnotations(), to.GetAnnotations()))
	})
	if err != nil && !facts.IsPanic(err.Error()) {
		patch := plan.NewEdit(vary.Change{}, from.Object, to.Object).Patch
		err = t.client.Patch(ctx, to.DeepCopy(), client.RawPatch(types.MergePatchType, patch))
	}
	if err == nil {
		t.specs[o.Key()] = to
	}
	return err
}

// update edits the present version of an object.
func (t *trial) update(ctx context.Context, object *unstructured.Unstructured, edit func(*unstructured.Unstructured)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		now, err := t.get(ctx, object)
		if err != nil {
			return err
		}
		edit(now)
		return t.client.Update(ctx, now)
	})
}

func (t *trial) get(ctx context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	now := object.NewEmptyInstance().(*unstructured.Unstructured)
	return now, t.client.Get(ctx, client.ObjectKeyFromObject(object), now)
}

// harm deletes or edits the step's objects, or else its target.
func (t *trial) harm(ctx context.Context, step plan.Step) error {
	var objects []*unstructured.Unstructured
	for _, o := range step.Objects {
		objects = append(objects, o.Unstructured())
	}
	if step.Target != "" {
		names := t.care.Names(t.run.End())
		for key, object := range t.run.End().Live() {
			if len(objects) == 0 && names.PlainText(key.String()) == step.Target {
				objects, t.present().Target = append(objects, object.DeepCopy()), key
			}
		}
	}
	err := errSkip
	for _, object := range objects {
		switch step.Action {
		case plan.Delete:
			err = client.IgnoreNotFound(t.client.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground)))
		case plan.Garble:
			err = t.update(ctx, object, func(now *unstructured.Unstructured) { vary.Garble(now) })
		default:
			err = t.update(ctx, object, vary.Nudge)
		}
		if err != nil {
			break
		}
	}
	return err
}

// tryEdits records which of the edits the server refuses. A webhook that panics has not refused, and the edit's case will show that.
func (t *trial) tryEdits(ctx context.Context, step plan.Step) error {
	refusals := map[int]string{}
	accepted := sets.New[string]()
	for i, edit := range step.Edits {
		if accepted.Has(edit.Name) {
			continue // it is a further candidate of a change that has a valid one
		}
		var err error
		if step.Action == plan.TryCreate {
			err = client.IgnoreAlreadyExists(t.client.Create(ctx, step.Objects[0].With(edit).Unstructured(), client.DryRunAll))
		} else {
			err = t.client.Patch(ctx, step.Objects[0].Unstructured(), client.RawPatch(types.MergePatchType, edit.Patch), client.DryRunAll)
		}
		if err != nil && !facts.IsPanic(err.Error()) {
			refusals[i] = err.Error()
		} else {
			accepted.Insert(edit.Name)
		}
	}
	t.present().Refusals = refusals
	t.claimFailures()
	t.errs, t.denials = nil, nil
	return context.Cause(ctx)
}

// resync stores an object again unchanged, so that the operator reconciles it.
func (t *trial) resync(ctx context.Context, key history.Object, times int) (err error) {
	for i := 0; i < times && err == nil && t.run.End().Get(key) != nil; i++ {
		err = t.storage.Etcd.Touch(ctx, key)
		switch {
		case err != nil || i == times-1:
		case t.run.Blind:
			err = cmp.Or(poll.Pause(ctx, 20*time.Millisecond), t.record(ctx)) // to see it idle would take ten times as long
		default:
			t.awaitOperator(ctx)
			err = t.record(ctx)
		}
	}
	return err
}

// awaitOperator gives the operator a moment to finish what it has queued. It waits for none of Kubernetes' controllers, which would take ten times as long.
func (t *trial) awaitOperator(ctx context.Context) {
	for limit := time.Now().Add(time.Second); time.Now().Before(limit) && !settle.OperatorsIdle(ctx, t.running) && ctx.Err() == nil; {
		_ = poll.Pause(ctx, 2*time.Millisecond) // the loop ends with ctx
	}
}

// restartSeveralTimes restarts the operator once. If a pause is asked for, it does so in a later second, and then again.
func (t *trial) restartSeveralTimes(ctx context.Context, pause time.Duration) error {
	if pause == 0 {
		return t.restart(ctx)
	}
	// Times are stored in whole seconds.
	err, times := poll.Pause(ctx, time.Until(time.Now().Truncate(time.Second).Add(pause))), 2
	if !t.run.Blind && !slices.ContainsFunc(t.run.During(t.run.Last()-1), func(r *history.Record) bool { return r.Reconcile != nil }) {
		times = 8 // its predicates drop resyncs, so only restarts make it look again
	}
	for i := 0; i < times && err == nil; i++ {
		if err = t.restart(ctx); err == nil {
			err = t.idle(ctx)
		}
	}
	return err
}

// jump lets a long time pass while the operator is down, so that it need not go through each poll on the way.
func (t *trial) jump(ctx context.Context, d time.Duration) error {
	if outlook, err := settle.NextWake(ctx, t.clusters()); err != nil || !outlook.Seen {
		return cmp.Or(err, errSkip)
	}
	t.claimFailures()
	t.handle.Kill()
	if err := t.storage.Feed.CatchUp(ctx); err != nil {
		return err
	}
	t.running.Skip(d)
	return cmp.Or(t.deleteElections(ctx), t.start(ctx, t.started))
}
