package vary

import (
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadyenv/steadyenv/internal/api/samples"
)

// Fewer returns a copy of a sample with at most two of everything that its spec seems to count. It returns nil if that changes nothing.
func Fewer(sample map[string]any) map[string]any {
	fewer := runtime.DeepCopyJSON(sample)
	samples.Walk([]any{fewer["spec"]}, func(_ string, part any) {
		fields, _ := part.(map[string]any)
		for name, value := range fields {
			if n, _ := value.(int64); n > 2 && n <= mostCopies && hasWord(name, counts) {
				fields[name] = int64(2)
			}
		}
	})
	if reflect.DeepEqual(fewer, sample) {
		return nil
	}
	return fewer
}
