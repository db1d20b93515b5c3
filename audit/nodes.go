package audit

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search"
)

// unlessNodesAreMissing keeps an operator that waits for its pods from being blamed on a cluster where they never run.
// If a case has a finding there, it is tried once with the workloads marked as ready, and does not count if that cures it.
func unlessNodesAreMissing(do try) try {
	var once sync.Once
	cured := false
	return func(s *subject, ctx context.Context, lab *search.Lab) (outcome search.Outcome, err error) {
		outcome, err = do(s, ctx, lab)
		if err != nil || s.hasNodes || !slices.ContainsFunc(outcome.Differences, isFinding) || len(outcome.Run.Failures) > 0 || !hasWorkloads(outcome.Run) {
			return outcome, err
		}
		once.Do(func() { cured, err = s.isCuredByReadiness(ctx, lab, do) })
		if cured {
			s.coverage.say("Some cases were not judged, since the operator waits for its pods, and the cluster has no nodes.")
			return search.Outcome{Run: outcome.Run, Skipped: true}, nil
		}
		return outcome, err
	}
}

func (s subject) isCuredByReadiness(ctx context.Context, lab *search.Lab, do try) (bool, error) {
	s.pretend = true
	s.plain = &search.Baseline{Name: s.plain.Name, Script: s.script(s.Unstructured)}
	runs, err := lab.Learn(ctx, s.plain, 1)
	if err != nil {
		return false, err
	}
	s.first = runs[0]
	if _, is := unfinished(s.first); is || s.troubleIn(lab, s.first, s.first.Last()) != nil {
		return false, nil
	}
	outcome, err := do(&s, ctx, lab)
	return err == nil && !outcome.Skipped && !slices.ContainsFunc(outcome.Differences, isFinding), err
}

// staysUnready reports whether the sample calls itself unready although its workloads are ready, or are marked so.
// The operator may then rightly hold changes back, as when it waits for the application in its pods.
func (s subject) staysUnready(ctx context.Context, lab *search.Lab) (bool, error) {
	r := s.first
	if saysUnready(stored(r, r.Last(), s.key)) && !s.hasNodes && hasWorkloads(r) {
		s.pretend = true
		var err error
		if r, err = s.play(ctx, lab, s.Unstructured); err != nil {
			return false, err
		}
	}
	return saysUnready(stored(r, r.Last(), s.key)), nil
}

var unreadyPhase = regexp.MustCompile(`(?i)^(pending|not ?ready|(initiali[sz]|creat|provision|start|deploy|wait|progress|reconcil|bootstrapp)ing)$`)

func saysUnready(object *unstructured.Unstructured) bool {
	if object == nil {
		return false
	}
	status, _ := object.Object["status"].(map[string]any)
	conditions, _ := status["conditions"].([]any)
	for _, condition := range conditions {
		if fields, _ := condition.(map[string]any); fields["type"] == "Ready" || fields["type"] == "Available" {
			return fields["status"] != "True"
		}
	}
	return unreadyPhase.MatchString(fmt.Sprint(status["phase"])) || unreadyPhase.MatchString(fmt.Sprint(status["state"]))
}

// isStalledRollout reports whether a difference is only how far a rollout has got, which takes pods to go on.
func (s *subject) isStalledRollout(d search.Difference) bool {
	return !s.hasNodes && strings.HasSuffix(d.Field.Path, ".rollingUpdate.partition")
}

const rolledOut = `"observedGeneration":%[1]d,"replicas":%[2]d,"readyReplicas":%[2]d,"availableReplicas":%[2]d,"updatedReplicas":%[2]d`

// readyStatus has the status of each workload once its pods run. The arguments are its generation, its replicas and the time of its creation.
var readyStatus = map[string]string{
	"deployments.apps":  rolledOut + `,"conditions":[{"type":"Available","status":"True"},{"type":"Progressing","status":"True","reason":"NewReplicaSetAvailable"}]`,
	"statefulsets.apps": rolledOut + `,"currentReplicas":%[2]d,"currentRevision":"r%[1]d","updateRevision":"r%[1]d"`,
	"daemonsets.apps":   `"observedGeneration":%[1]d,"desiredNumberScheduled":1,"currentNumberScheduled":1,"updatedNumberScheduled":1,"numberReady":1,"numberAvailable":1`,
	"jobs.batch":        `"succeeded":1,"startTime":%[3]q,"completionTime":%[3]q,"conditions":[{"type":"SuccessCriteriaMet","status":"True"},{"type":"Complete","status":"True"}]`,
	"pods":              `"phase":"Running","startTime":%[3]q,"conditions":[{"type":"Ready","status":"True"}]`,
}

// hasWorkloads reports whether the operator has made anything that runs pods.
func hasWorkloads(r *search.Recording) bool {
	for key, o := range r.State(r.Last()).Objects {
		if o.Creator == history.Operator && readyStatus[key.Resource] != "" {
			return true
		}
	}
	return false
}

// markReady reports whether that has changed any workload.
func markReady(ctx context.Context, t *search.Trial, r *search.Recording) (changed bool) {
	for key, o := range r.State(r.Last()).Objects {
		if o.Now == nil || readyStatus[key.Resource] == "" {
			continue
		}
		replicas, _, _ := unstructured.NestedInt64(o.Now.Object, "spec", "replicas")
		created, _, _ := unstructured.NestedString(o.Now.Object, "metadata", "creationTimestamp")
		patch, object := fmt.Appendf(nil, `{"status":{`+readyStatus[key.Resource]+`}}`, o.Now.GetGeneration(), replicas, created), o.Now.DeepCopy()
		// One that is refused stays as it was, and the finding stands.
		err := t.Client.Status().Patch(ctx, object, client.RawPatch(types.MergePatchType, patch))
		changed = changed || err == nil && object.GetResourceVersion() != o.Now.GetResourceVersion()
	}
	return changed
}

// unreadyPods returns those that have not started at the end of a run.
func unreadyPods(r *search.Recording) (pods []history.Object) {
	for key, o := range r.State(r.Last()).Objects {
		if key.Resource != "pods" || o.Now == nil {
			continue
		}
		if phase, _, _ := unstructured.NestedString(o.Now.Object, "status", "phase"); phase == "Pending" {
			pods = append(pods, key)
		}
	}
	return pods
}

func hasUnreadyPods(r *search.Recording) bool { return len(unreadyPods(r)) > 0 }
