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

var parsed = []string{"STEADYENV_OFFLINE", "STEADYENV_MAX_STARTS", "STEADYENV_HOLD", "STEADYENV_SKEW", "STEADYENV_SKEW_MAX", "STEADYENV_CACHE_MB"}

func TestBadValuesAreNamed(t *testing.T) {
	for _, name := range parsed {
		t.Setenv(name, "lots")
		_, err := Read()
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(name + `="lots"`)))
	}
}

func FuzzRead(f *testing.F) {
	for _, value := range []string{"0", "-1", "on", "1h", "99999999999999999999"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		for _, name := range parsed {
			t.Setenv(name, strings.ReplaceAll(value, "\x00", ""))
		}
		if s, _ := Read(); s.MaxStarts < 1 || s.CacheLimit < 1 || s.Hold < 0 || s.SkewMax < 0 {
			t.Errorf("%q gave %+v", value, s)
		}
	})
}
