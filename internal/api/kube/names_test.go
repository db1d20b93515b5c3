package kube

import (
	"os/exec"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

func FuzzNames(f *testing.F) {
	for _, text := range []string{"", "---", "TestA/b c#01", "日本語", "it's $(here)", strings.Repeat("a-", 40)} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if problems := validation.IsDNS1123Label(UniqueName(text)); len(problems) > 0 {
			t.Errorf("UniqueName(%q): %v", text, problems)
		}
		text = strings.ReplaceAll(text, "\x00", "")
		if out, err := exec.Command("sh", "-c", "printf %s "+ShellQuote(text)).Output(); err != nil || string(out) != text {
			t.Errorf("the shell read %q as %q: %v", text, out, err)
		}
	})
}
