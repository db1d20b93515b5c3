package vary

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestFewerLowersOnlyCounts(t *testing.T) {
	sample := func(replicas int64) map[string]any {
		return map[string]any{"spec": map[string]any{"replicas": replicas, "port": int64(80), "racks": []any{map[string]any{"size": replicas, "cacheSize": int64(512)}}}}
	}
	NewWithT(t).Expect(Fewer(sample(6))).To(Equal(sample(2)))
	NewWithT(t).Expect(Fewer(sample(1))).To(BeNil())
}
