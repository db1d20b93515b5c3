package audit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/search"
)

type action = func(context.Context, *search.Trial) error

// script creates what the sample needs, then an object in its place, and then does further steps.
func (s *subject) script(object *unstructured.Unstructured, steps ...search.Step) search.Script {
	all := []search.Step{s.step("create "+object.GetKind()+" "+object.GetName(), s.create(object))}
	if len(s.Needs) > 0 {
		all = slices.Insert(all, 0, s.step("create what it needs", createAll(s.Needs)))
	}
	script := search.Script{Steps: append(all, steps...)}
	if s.cfg.isBinary() {
		script.Prepare = s.logs.begin
	}
	return script
}

// createStep is the number of the step that creates the sample.
func (s *subject) createStep() int { return 1 + min(1, len(s.Needs)) }

func (s *subject) step(name string, do action) search.Step {
	return search.Step{Name: name, Do: do, Wait: s.finish}
}

// skipIfRefused turns a refusal into the end of a case that does not apply. A webhook's panic is no refusal.
func skipIfRefused(err error) error {
	if err == nil || isPanic(err) {
		return err
	}
	return fmt.Errorf("%w: %w", search.ErrSkip, err)
}

func isPanic(err error) bool { return err != nil && strings.Contains(err.Error(), "panic: ") }

func (s *subject) create(object *unstructured.Unstructured) action {
	return createAll([]samples.Object{{Unstructured: object, File: s.File}})
}

func createAll(objects []samples.Object) action {
	return func(ctx context.Context, t *search.Trial) error {
		namespaces := sets.New("", metav1.NamespaceDefault)
		for _, o := range objects {
			if o.GetKind() == "Namespace" {
				namespaces.Insert(o.GetName())
			}
			var err error
			if name := o.GetNamespace(); !namespaces.Has(name) {
				namespaces.Insert(name)
				err = client.IgnoreAlreadyExists(t.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
			}
			if err == nil {
				err = t.Client.Create(ctx, o.DeepCopy())
			}
			if o.GetKind() == "Namespace" {
				err = client.IgnoreAlreadyExists(err)
			}
			if err != nil {
				return skipIfRefused(fmt.Errorf("%s: %w", o, err))
			}
		}
		return nil
	}
}

// update edits the present version of an object.
func update(ctx context.Context, cl client.Client, object *unstructured.Unstructured, edit func(*unstructured.Unstructured), opts ...client.UpdateOption) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		now, err := get(ctx, cl, object)
		if err != nil {
			return err
		}
		edit(now)
		return cl.Update(ctx, now, opts...)
	})
}

func get(ctx context.Context, cl client.Client, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	now := object.NewEmptyInstance().(*unstructured.Unstructured)
	return now, cl.Get(ctx, client.ObjectKeyFromObject(object), now)
}

// replacing gives an object the spec of another, so that its defaults are filled in anew, as at a creation.
func replacing(from, to *unstructured.Unstructured) func(*unstructured.Unstructured) {
	exchanged := func(now, from, to map[string]string) map[string]string {
		all := map[string]string{}
		maps.Copy(all, now)
		maps.DeleteFunc(all, func(key, _ string) bool { return from[key] != "" })
		maps.Copy(all, to)
		return all
	}
	return func(now *unstructured.Unstructured) {
		maps.DeleteFunc(now.Object, func(key string, _ any) bool { return key != "metadata" && key != "status" })
		maps.Copy(now.Object, withoutMetadata(to))
		now.SetLabels(exchanged(now.GetLabels(), from.GetLabels(), to.GetLabels()))
		now.SetAnnotations(exchanged(now.GetAnnotations(), from.GetAnnotations(), to.GetAnnotations()))
	}
}

// withoutMetadata returns a copy of an object's spec, and of whatever else is neither metadata nor status.
func withoutMetadata(object *unstructured.Unstructured) map[string]any {
	fields := object.DeepCopy().Object
	delete(fields, "metadata")
	delete(fields, "status")
	return fields
}

func change(from, to *unstructured.Unstructured) action {
	return func(ctx context.Context, t *search.Trial) error {
		return skipIfRefused(update(ctx, t.Client, from, replacing(from, to)))
	}
}

func remove(objects ...*unstructured.Unstructured) action {
	return func(ctx context.Context, t *search.Trial) error {
		for _, o := range objects {
			err := t.Client.Delete(ctx, o.DeepCopy(), client.PropagationPolicy(metav1.DeletePropagationBackground))
			if client.IgnoreNotFound(err) != nil {
				return skipIfRefused(err)
			}
		}
		return nil
	}
}

func restart(ctx context.Context, t *search.Trial) error { return t.Restart(ctx) }
