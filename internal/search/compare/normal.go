package compare

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadyenv/steadyenv/internal/api/facts"
)

// What stands for an observed generation.
const (
	current = "(current)"
	behind  = "(behind)"
)

var tokenVolume = regexp.MustCompile(`^kube-api-access-\w{5}$`)

// normaliser takes out of one run's objects what is new in every run.
type normaliser struct {
	names Names
	// uids keeps one fact about each, which shows a reference to an owner's predecessor.
	uids map[types.UID]string
}

func newNormaliser(s *facts.State, names Names) normaliser {
	n := normaliser{names, map[types.UID]string{}}
	for uid := range s.Deleted {
		n.uids[uid] = "(the UID of a deleted object)"
	}
	for _, o := range s.Objects {
		if o.Now != nil && o.Now.GetUID() != "" && (o.Initial == nil || o.Initial.GetUID() != o.Now.GetUID()) {
			n.uids[o.Now.GetUID()] = "(the UID of a live object)"
		}
	}
	return n
}

// object leaves out the kind too, so that a Secret's values can be compared.
func (n normaliser) object(resource string, object *unstructured.Unstructured) map[string]any {
	object = object.DeepCopy()
	if status, ok := object.Object["status"].(map[string]any); ok {
		relateGenerations(status, object.GetGeneration())
	}
	for _, field := range []string{"uid", "resourceVersion", "generation", "managedFields", "creationTimestamp"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	delete(object.Object, "kind")
	object.SetFinalizers(slices.Sorted(slices.Values(object.GetFinalizers())))
	if data, ok := object.Object["data"].(map[string]any); ok && resource == "secrets" {
		for key, value := range data {
			// A saved run has a stand-in for the value, which is not encoded.
			if decoded, err := base64.StdEncoding.DecodeString(fmt.Sprint(value)); err == nil {
				data[key] = string(decoded)
			}
		}
	}
	return n.value(object.Object).(map[string]any)
}

// relateGenerations keeps of each generation in a status, and in its conditions, only whether it is the object's.
func relateGenerations(status map[string]any, generation int64) {
	for key, value := range status {
		if _, isNumber := value.(int64); isNumber && strings.HasSuffix(strings.ToLower(key), "generation") {
			status[key] = behind
			if value == generation {
				status[key] = current
			}
		}
	}
	conditions, _ := status["conditions"].([]any)
	for _, condition := range conditions {
		if fields, ok := condition.(map[string]any); ok {
			relateGenerations(fields, generation)
		}
	}
}

func (n normaliser) value(value any) any {
	switch value := value.(type) {
	case string:
		return n.text(value)
	case int64:
		return numberOrTime(value, strconv.FormatInt(value, 10))
	case float64:
		return numberOrTime(value, strconv.FormatFloat(value, 'f', -1, 64))
	case map[string]any:
		fields := make(map[string]any, len(value))
		for key, field := range value {
			// One that is still a number is that of another object.
			if _, isNumber := field.(int64); !isNumber || key != "observedGeneration" {
				fields[n.text(key)] = n.value(field)
			}
			// An object that was there before the run has another UID on each cluster.
			if text, isText := field.(string); isText && key == "uid" && n.uids[types.UID(text)] == "" && uidPattern.MatchString(text) {
				fields[key] = "(the UID of an older object)"
			}
		}
		return fields
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = n.value(item)
		}
		return items
	}
	return value
}

func numberOrTime(number any, text string) any {
	if withoutTimes(text, aTime) == aTime {
		return aTime
	}
	return number
}

// text leaves a UUID that is no object's UID, such as a password.
func (n normaliser) text(text string) string {
	if tokenVolume.MatchString(text) {
		return "kube-api-access-*"
	}
	if strings.Count(text, "-") >= 4 {
		text = uidPattern.ReplaceAllStringFunc(text, func(uid string) string {
			if fact, known := n.uids[types.UID(uid)]; known {
				return fact
			}
			return uid
		})
	}
	return withoutTimes(n.names.replace(text), aTime)
}
