//go:build unix

package child

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

// shell starts a script, and returns it with a function that reads its output.
func shell(t *testing.T, spec Spec, script string) (*Process, func() string) {
	spec.Name, spec.Path, spec.Args, spec.Log = "sh", "sh", []string{"-c", script}, filepath.Join(t.TempDir(), "log")
	p, err := Start(spec)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	t.Cleanup(p.Kill)
	return p, reader(spec.Log)
}

func reader(file string) func() string {
	return func() string {
		data, _ := os.ReadFile(file)
		return string(data)
	}
}

func TestAnExitHasTheFirstAndLastLines(t *testing.T) {
	p, _ := shell(t, Spec{}, `echo "flag provided but not defined: -x"; seq 100; exit 2`)
	NewWithT(t).Expect(p.Wait()).To(MatchError(MatchRegexp(`(?s)not defined: -x\n    1\n.* 4\n    \[76 lines are left out\]\n    81\n.* 100$`)))
}

func TestWhatAProcessInherits(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	for _, name := range []string{"KUBERNETES_SERVICE_HOST", "KUBERNETES_PORT_443_TCP", "CLOUD_KEY", "NAMED", "TZ"} {
		t.Setenv(name, "ours")
	}
	const show = `echo "$KUBERNETES_SERVICE_HOST,$KUBERNETES_PORT_443_TCP,$CLOUD_KEY,$NAMED,$TZ,$SET,$HOME"`
	p, output := shell(t, Spec{Env: []string{"SET=1"}}, show)
	<-p.Done()
	g.Expect(output()).To(Equal(",,ours,ours,ours,1," + os.Getenv("HOME") + "\n"))

	p, output = shell(t, Spec{Env: []string{"SET=1", "NAMED"}, IsolateIn: dir}, show+`; ls -A "$HOME"; touch "$HOME/file"`)
	<-p.Done()
	g.Expect(output()).To(MatchRegexp(`^,,,ours,ours,1,%s/home-\d+\n$`, dir))
	g.Expect(os.ReadDir(dir)).To(BeEmpty())
}

// leaver starts a process in a session of its own, and prints its id once that is so.
const leaver = `setsid sh -c 'echo $$; exec sleep 600' &`

func runs(t *testing.T, output func() string) func() bool {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux shows which processes have left a group")
	}
	NewWithT(t).Eventually(output, time.Minute).Should(HaveSuffix("\n"))
	command := reader(fmt.Sprintf("/proc/%s/cmdline", strings.TrimSpace(output())))
	NewWithT(t).Eventually(command, time.Minute).Should(HavePrefix("sleep"))
	return func() bool { return command() != "" }
}

func TestAProcessInASessionOfItsOwnEnds(t *testing.T) {
	for how, end := range map[string]func(*Process){
		"with its parent": (*Process).Kill,
		"with this process": func(p *Process) {
			_ = p.group.pipe.Close()
			p.group.ending.Do(func() {}) // a process that is killed sweeps nothing itself
		},
	} {
		t.Run(how, func(t *testing.T) {
			p, output := shell(t, Spec{}, leaver+" wait")
			isRunning := runs(t, output)
			end(p)
			NewWithT(t).Eventually(isRunning, time.Minute).Should(BeFalse())
		})
	}
}

func TestWhatAScriptLeavesRunsUntilTheEnd(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	script, pid := filepath.Join(dir, "script"), filepath.Join(dir, "pid")
	g.Expect(os.WriteFile(script, []byte("#!/bin/sh\neval \"$DO\"\n"), 0o700)).To(Succeed())
	scripts, err := NewScripts()
	g.Expect(err).NotTo(HaveOccurred())
	defer scripts.End()

	g.Expect(scripts.Run(t.Context(), script, "DO=exec >"+pid+"; "+leaver)).To(Succeed())
	isRunning := runs(t, reader(pid))
	g.Expect(scripts.Run(t.Context(), script, "DO=echo no way; exit 3")).To(MatchError(MatchRegexp(`(?s)exit status 3.*no way`)))
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	g.Expect(scripts.Run(ctx, script, "DO=sleep 600")).To(MatchError(context.DeadlineExceeded))
	g.Expect(isRunning()).To(BeTrue())
	scripts.End()
	g.Eventually(isRunning, time.Minute).Should(BeFalse())
}

func TestAFailedBuildShowsTheCompilersMessage(t *testing.T) {
	g, compiled := NewWithT(t), 0
	build := exec.Command("sh", "-c", `exec >&2; echo a/b; echo "b.go:1:1: undefined: x"; seq -f "c/d%g" 100; exit 1`)
	_, err := Compile(t.Context(), build, func(packages int) { compiled = packages })
	g.Expect(err).To(MatchError("exit status 1: b.go:1:1: undefined: x"))
	g.Expect(compiled).To(Equal(101))
}
