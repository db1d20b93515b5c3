package settings

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestValuesAsTyped(t *testing.T) {
	for name, value := range map[string]string{
		"STEADYENV_OFFLINE": "Yes ", "STEADYENV_MAX_STARTS": " 3\r", "STEADYENV_CACHE": "OFF", "STEADYENV_HOLD": "90s", "STEADYENV_SKEW": "17",
		"STEADYENV_ARTIFACTS": "", "ARTIFACTS": "out",
	} {
		t.Setenv(name, value)
	}
	NewWithT(t).Expect(Read()).To(And(HaveField("Offline", true), HaveField("MaxStarts", 3), HaveField("CacheDir", ""),
		HaveField("Hold", 90*time.Second), HaveField("Skew", true), HaveField("SkewSeed", int64(17)), HaveField("Artifacts", "out")))
}

var parsed = []string{"STEADYENV_OFFLINE", "STEADYENV_MAX_STARTS", "STEADYENV_HOLD", "STEADYENV_SKEW", "STEADYENV_SKEW_MAX", "STEADYENV_CACHE_MB", "STEADYENV_SHARD"}

func TestBadValuesAreNamed(t *testing.T) {
	for _, name := range parsed {
		t.Setenv(name, "lots")
		_, err := Read()
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(name + `="lots"`)))
	}
}

func FuzzRead(f *testing.F) {
	for _, value := range []string{"0", "-1", "0/2", "3/2", "on", "1h", "99999999999999999999"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		for _, name := range parsed {
			t.Setenv(name, strings.ReplaceAll(value, "\x00", ""))
		}
		if s, _ := Read(); s.MaxStarts < 1 || s.CacheLimit < 1 || s.Hold < 0 || s.SkewMax < 0 || s.ShardIndex < 0 || s.ShardIndex >= max(s.ShardCount, 1) {
			t.Errorf("%q gave %+v", value, s)
		}
	})
}

func TestEveryVariableIsRead(t *testing.T) {
	t.Setenv("STEADYENV_ARTIFACTS", "")
	for _, v := range []struct {
		name, value, field string
		want               any
	}{
		{"STEADYENV_CACHE", "/a", "CacheDir", "/a"},
		{"STEADYENV_CACHE_MB", "3", "CacheLimit", int64(3 << 20)},
		{"STEADYENV_OFFLINE", "1", "Offline", true},
		{"STEADYENV_MAX_STARTS", "977", "MaxStarts", 977},
		{"STEADYENV_ARTIFACTS", "/b", "Artifacts", "/b"},
		{"ARTIFACTS", "/c", "Artifacts", "/c"},
		{"STEADYENV_KUBERNETES_VERSION", "1.31", "KubernetesVersion", "1.31"},
		{"STEADYENV_ENVTEST_INDEX_URL", "http://127.0.0.1/a", "EnvtestIndexURL", "http://127.0.0.1/a"},
		{"STEADYENV_RELEASE_URL", "http://127.0.0.1/b", "ReleaseURL", "http://127.0.0.1/b"},
		{"STEADYENV_APISERVER_LOG_LEVEL", "4", "APIServerLogLevel", 4},
		{"STEADYENV_AUDIT", "on", "Audit", true},
		{"STEADYENV_TIMELINE", "1", "Timeline", true},
		{"STEADYENV_REPLAY", " crash ", "Replay", "crash"},
		{"STEADYENV_SHARD", "2/4", "ShardIndex", 1},
		{"STEADYENV_SHARD", "2/4", "ShardCount", 4},
		{"STEADYENV_HOLD", "1", "Hold", Forever},
		{"STEADYENV_HOLD", "10m", "Hold", 10 * time.Minute},
		{"STEADYENV_SKEW", "random", "Skew", true},
		{"STEADYENV_SKEW", "7", "SkewSeed", int64(7)},
		{"STEADYENV_SKEW_MAX", "1s", "SkewMax", time.Second},
		{"KUBEBUILDER_ASSETS", "/d", "Assets", "/d"},
		{"USE_EXISTING_CLUSTER", "True", "UseExisting", true},
		{"KUBEBUILDER_ATTACH_CONTROL_PLANE_OUTPUT", "true", "AttachOutput", true},
		{"KUBEBUILDER_CONTROLPLANE_START_TIMEOUT", "7s", "StartTimeout", 7 * time.Second},
		{"KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT", "8s", "StopTimeout", 8 * time.Second},
	} {
		t.Run(v.name, func(t *testing.T) {
			t.Setenv(v.name, v.value)
			NewWithT(t).Expect(Read()).To(HaveField(v.field, v.want))
		})
	}
	for binary, want := range map[string]string{
		"etcd": "TEST_ASSET_ETCD", "kubectl": "TEST_ASSET_KUBECTL", "kube-apiserver": "TEST_ASSET_KUBE_APISERVER", "kube-controller-manager": "TEST_ASSET_KUBE_CONTROLLER_MANAGER",
	} {
		t.Setenv(want, "/e")
		_, value := AssetOverride(binary)
		NewWithT(t).Expect(value).To(Equal("/e"), want)
	}
}
