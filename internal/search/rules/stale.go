package rules

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// PodsKeepOldValue is the rule that a change gets as far as the pods. The kubelet updates mounted directories, and nothing else.
var PodsKeepOldValue = &Rule{
	Name: "pods-keep-old-value", Grade: Wrong, Judge: judgeVariables,
	Doc:      "A change of the spec changes a ConfigMap or Secret that pods take as variables or by subPath, and those pods are not replaced.",
	Expected: "A change of the spec reaches the running pods.",
	Remedy:   "Put a hash of the data into an annotation of the pod template.",
}

func judgeVariables(x evidence.Exhibit, step int) (all []Finding) {
	isRestart := func(r *history.Record) bool {
		return r.Request.Resource == "pods" && r.Request.Verb != "patch" && r.Request.Verb != "update"
	}
	if x.Plan.Step(step).Action != plan.Change || !x.SetsSpec(step) || x.HasNewTrouble(step) || slices.ContainsFunc(x.Run.Writes(step), isRestart) {
		return nil
	}
	for _, change := range x.ChildChanges(step) {
		key := change.Change.Object
		old, now := x.Run.State(step-1).Get(key), x.Run.State(step).Get(key)
		if old == nil || now == nil || key.Resource != "configmaps" && key.Resource != secrets.Resource {
			continue
		}
		before, _ := old.Object["data"].(map[string]any)
		after, _ := now.Object["data"].(map[string]any)
		for _, workload := range x.Children(step) {
			pod, isKept := keptTemplate(x, step, workload)
			entries := slices.Sorted(maps.Keys(after))
			i := slices.IndexFunc(entries, func(entry string) bool { return before[entry] != after[entry] && readsOnce(pod, key, entry) })
			if isKept && i >= 0 && workload.Namespace == key.Namespace {
				f := about(x, key, "", fmt.Sprintf("pods keep the old value when their %s changes", x.KindOf(key.Resource)),
					fmt.Sprintf("%s of %s changes, and the pods of %s, which read that only at their start, are not replaced", entries[i], key, workload))
				f.Witnesses, f.Cause = []history.Object{workload}, x.Case.Sample.Object.Kind()+": no rollout"
				all = append(all, f.at(x, change))
			}
		}
	}
	return all
}

// keptTemplate returns the pod of a workload that keeps pods running, if a step has left its template and its replicas alone.
func keptTemplate(x evidence.Exhibit, step int, key history.Object) (_ corev1.PodSpec, isKept bool) {
	if !slices.Contains([]string{"deployments.apps", "statefulsets.apps", "daemonsets.apps"}, key.Resource) || x.Run.State(step-1).Get(key) == nil {
		return corev1.PodSpec{}, false
	}
	var before, after appsv1.Deployment // the other two have the same fields for this
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(x.Run.State(step-1).Get(key).Object, &before)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(x.Run.State(step).Get(key).Object, &after)
	// If it is only scaled, the changed value most likely tells new pods how many there are.
	isSame := reflect.DeepEqual(before.Spec, after.Spec)
	return after.Spec.Template.Spec, before.UID == after.UID && isSame && ptr.Deref(after.Spec.Replicas, 1) > 0
}

// readsOnce reports whether a pod's containers get an entry of a ConfigMap or Secret as a variable, or as a file with a mount of its own.
func readsOnce(pod corev1.PodSpec, source history.Object, entry string) bool {
	is := func(resource, name string) bool { return resource == source.Resource && name == source.Name }
	isVariable := func(v corev1.EnvVar) bool {
		from := ptr.Deref(v.ValueFrom, corev1.EnvVarSource{})
		return from.ConfigMapKeyRef != nil && is("configmaps", from.ConfigMapKeyRef.Name) && from.ConfigMapKeyRef.Key == entry ||
			from.SecretKeyRef != nil && is(secrets.Resource, from.SecretKeyRef.Name) && from.SecretKeyRef.Key == entry
	}
	isWhole := func(from corev1.EnvFromSource) bool {
		return from.ConfigMapRef != nil && is("configmaps", from.ConfigMapRef.Name) || from.SecretRef != nil && is(secrets.Resource, from.SecretRef.Name)
	}
	isFile := func(mount corev1.VolumeMount) bool {
		return mount.SubPath == entry && slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool {
			return v.Name == mount.Name && (v.ConfigMap != nil && is("configmaps", v.ConfigMap.Name) || v.Secret != nil && is(secrets.Resource, v.Secret.SecretName))
		})
	}
	return slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Env, isVariable) || slices.ContainsFunc(c.EnvFrom, isWhole) || slices.ContainsFunc(c.VolumeMounts, isFile)
	})
}
