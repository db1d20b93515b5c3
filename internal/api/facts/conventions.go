package facts

import (
	"slices"
	"strings"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// Revisions is the resource that records what an object has been. Nothing runs from it.
const Revisions = "controllerrevisions.apps"

// Jobs is the resource of Kubernetes' Jobs.
const Jobs = "jobs.batch"

// IsJob reports whether an object is one of those.
func IsJob(o history.Object) bool { return o.Resource == Jobs }

// Autoscalers is the resource of HorizontalPodAutoscalers.
const Autoscalers = "horizontalpodautoscalers.autoscaling"

// IsEvent reports whether an object is an event, in either of the two APIs.
func IsEvent(o history.Object) bool {
	return o.Resource == "events" || o.Resource == "events.events.k8s.io"
}

// IsRoutine reports whether an object is one of those that are written all the time, and explain nothing.
func IsRoutine(o history.Object) bool {
	return IsEvent(o) || o.Resource == "leases.coordination.k8s.io" || o.Resource == "ipaddresses.networking.k8s.io"
}

// IsRoutineChange is [IsRoutine] for a change, whose content may also show it to be an election's.
func IsRoutineChange(c *history.Change) bool {
	return IsRoutine(c.Object) || history.IsOldLock(c.Resource, c.Before) || history.IsOldLock(c.Resource, c.After)
}

// Scheme has only Kubernetes' own groups, whereas suites add theirs to client-go's scheme.
var Scheme = sync.OnceValue(func() *kruntime.Scheme {
	s := kruntime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(s))
	return s
})

// IsBuiltIn reports whether Kubernetes itself defines a resource.
func IsBuiltIn(resource string) bool {
	_, group, _ := strings.Cut(resource, ".")
	return Scheme().IsGroupRegistered(group)
}

// IsWorkload reports whether the objects of a resource are pods, or make pods.
func IsWorkload(resource string) bool {
	return slices.Contains([]string{
		"pods", "replicationcontrollers", "replicasets.apps", "deployments.apps", "statefulsets.apps", "daemonsets.apps", Jobs, "cronjobs.batch",
	}, resource)
}

// HoldsData reports whether users' data is lost with an object of a resource.
func HoldsData(resource string) bool {
	return resource == "persistentvolumeclaims" || resource == "persistentvolumes" || resource == "namespaces"
}

// HoldsDataOrWork reports whether something is lost, or done twice, if an object of a resource is made again.
// Nothing tells that of a custom resource, so it is assumed.
func HoldsDataOrWork(resource string) bool {
	return !IsBuiltIn(resource) || resource == "secrets" || HoldsData(resource) || IsWorkload(resource)
}

// Conditions returns an object's conditions by their type. The object may be nil.
func Conditions(object *unstructured.Unstructured) map[string]map[string]any {
	byType := map[string]map[string]any{}
	list, _ := Status(object)["conditions"].([]any)
	for _, item := range list {
		condition, _ := item.(map[string]any)
		if name, ok := condition["type"].(string); ok {
			byType[name] = condition
		}
	}
	return byType
}

// Status returns an object's status, which must not be modified. The object may be nil.
func Status(object *unstructured.Unstructured) map[string]any {
	if object == nil {
		return nil
	}
	status, _ := object.Object["status"].(map[string]any)
	return status
}

// Readiness returns the type of the condition by which an object says whether it is ready, or "" if it has none, and what that says.
func Readiness(object *unstructured.Unstructured) (condition string, ready bool) {
	conditions := Conditions(object)
	for _, name := range []string{"Ready", "Available"} {
		if conditions[name] != nil {
			return name, conditions[name]["status"] == "True"
		}
	}
	return "", false
}

// IsReady reports whether an object says that it is ready.
func IsReady(object *unstructured.Unstructured) bool {
	_, ready := Readiness(object)
	return ready
}

// IsPending reports whether a pod has not started, or another object says so in the same way.
func IsPending(object *unstructured.Unstructured) bool { return Status(object)["phase"] == "Pending" }

// HasFinished reports whether an object says, as a Job or a pod does, that its work is over.
func HasFinished(object *unstructured.Unstructured) bool {
	status, conditions := Status(object), Conditions(object)
	failed := conditions["Failed"]
	hasGivenUp := failed["status"] == "True" && (failed["reason"] == batchv1.JobReasonDeadlineExceeded || failed["reason"] == batchv1.JobReasonBackoffLimitExceeded)
	return hasGivenUp || status["completionTime"] != nil || status["phase"] == "Succeeded" || conditions["Complete"]["status"] == "True"
}

// ObservedGeneration returns the newest generation that a status or one of its conditions tells of, and the field. It is 0 if there is none.
func ObservedGeneration(object *unstructured.Unstructured) (generation int64, field string) {
	if generation, _ = Status(object)["observedGeneration"].(int64); generation > 0 {
		return generation, "status.observedGeneration"
	}
	for _, condition := range Conditions(object) {
		n, _ := condition["observedGeneration"].(int64)
		generation = max(generation, n)
	}
	return generation, "status.conditions[*].observedGeneration"
}

// Content returns a copy of an object's spec, and of whatever else is neither metadata nor status.
func Content(object *unstructured.Unstructured) map[string]any {
	fields := object.DeepCopy().Object
	delete(fields, "metadata")
	delete(fields, "status")
	return fields
}
