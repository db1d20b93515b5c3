package facts

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestAFailureEndsTheWorkOnlyForOneOfAJobsReasons(t *testing.T) {
	for reason, isOver := range map[string]bool{"DeadlineExceeded": true, "BackoffLimitExceeded": true, "InvalidSpec": false} {
		conditions := []any{map[string]any{"type": "Failed", "status": "True", "reason": reason}}
		object := &unstructured.Unstructured{Object: map[string]any{"status": map[string]any{"conditions": conditions}}}
		NewWithT(t).Expect(HasFinished(object)).To(Equal(isOver), reason)
	}
}
