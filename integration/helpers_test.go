package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/examples/api"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

func start(t framework.TB, cfg cluster.Config) *cluster.Cluster {
	t.Helper()
	tally.clusters.Add(1)
	return framework.Start(t, cfg)
}

func startOperator(t framework.TB, c *cluster.Cluster, cfg operator.Config) *operator.Operator {
	t.Helper()
	tally.operators.Add(1)
	return framework.StartOperator(t, c, cfg)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// own returns a copy of cfg whose connections end with t.
func own(t *testing.T, cfg *rest.Config) *rest.Config {
	cfg, closeAll := kube.OwnConnections(cfg)
	t.Cleanup(closeAll)
	return cfg
}

func clientFor(t *testing.T, cfg *rest.Config) client.WithWatch {
	return must(client.NewWithWatch(own(t, cfg), client.Options{Scheme: api.Scheme()}))
}

func clientset(t *testing.T, cfg *rest.Config) *kubernetes.Clientset {
	return kubernetes.NewForConfigOrDie(own(t, cfg))
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: named("default", name)}
}

// get returns a function that reads obj anew, into a copy.
func get(c client.Client, obj client.Object) func() error {
	return func() error {
		return c.Get(context.Background(), client.ObjectKeyFromObject(obj), obj.DeepCopyObject().(client.Object))
	}
}

func beNotFound() OmegaMatcher { return MatchError(apierrors.IsNotFound, "not found") }

func containAll(texts ...string) OmegaMatcher {
	var all []OmegaMatcher
	for _, text := range texts {
		all = append(all, ContainSubstring(text))
	}
	return And(all...)
}

func failWith(texts ...string) OmegaMatcher { return MatchError(containAll(texts...)) }

// briefly bounds a wait that is meant to run out.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// transcript collects lines from any goroutine.
type transcript struct {
	mu    sync.Mutex
	lines []string
}

func (l *transcript) add(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, line)
}

func (l *transcript) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}

func (l *transcript) text() string { return strings.Join(l.all(), "\n") }

func logged(ctx context.Context) (context.Context, *transcript) {
	log := &transcript{}
	return logr.NewContext(ctx, logs.Lines(0, log.add)), log
}

// fakeT is a test whose failures are the subject of a real one.
type fakeT struct {
	name        string
	log, errors transcript
	cleanups    []func()
	artifacts   string
}

func newFakeT(t *testing.T, name string) *fakeT {
	f := &fakeT{name: t.Name() + "-" + name, artifacts: t.TempDir()}
	t.Cleanup(func() { f.end() })
	return f
}

func (f *fakeT) Helper()                           {}
func (f *fakeT) Name() string                      { return f.name }
func (f *fakeT) ArtifactDir() string               { return f.artifacts }
func (f *fakeT) Cleanup(fn func())                 { f.cleanups = append(f.cleanups, fn) }
func (f *fakeT) Failed() bool                      { return len(f.errors.all()) > 0 }
func (f *fakeT) Logf(format string, args ...any)   { f.log.add(fmt.Sprintf(format, args...)) }
func (f *fakeT) Errorf(format string, args ...any) { f.errors.add(fmt.Sprintf(format, args...)) }

func (f *fakeT) Fatalf(format string, args ...any) {
	f.Errorf(format, args...)
	runtime.Goexit()
}

// run calls fn, which may end with Fatalf.
func (f *fakeT) run(fn func()) *fakeT {
	var wg sync.WaitGroup
	wg.Go(fn)
	wg.Wait()
	return f
}

// end runs the cleanups, and returns the failures.
func (f *fakeT) end() []string {
	for len(f.cleanups) > 0 {
		last := f.cleanups[len(f.cleanups)-1]
		f.cleanups = f.cleanups[:len(f.cleanups)-1]
		f.run(last)
	}
	return f.errors.all()
}

var realBinaries = sync.OnceValue(func() (set struct {
	binaries.Set
	ControllerManager string
},
) {
	found := must(testkit.Binaries(context.Background()))
	set.Set = found.Set
	set.ControllerManager = must(found.Finder.FindCompanion(context.Background(), binaries.ControllerManager, set.APIServer)).Path
	return set
})

func writeFile(dir, name, content string) string {
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
		panic(err)
	}
	return path
}

// script writes a stand-in for a binary. It goes through a shell of its own,
// since a file that another goroutine's fork holds open cannot be executed.
func script(t *testing.T, body string) string {
	path := filepath.Join(t.TempDir(), "stand-in")
	cmd := command(t, "sh", "-c", `cat >"$0" && chmod +x "$0"`, path)
	cmd.Stdin = strings.NewReader("#!/bin/sh\n" + body + "\n")
	NewWithT(t).Expect(cmd.Run()).To(Succeed())
	return path
}

// kill ends one of the cluster's servers.
func kill(g *WithT, c *cluster.Cluster, binary string) {
	g.Expect(must(os.FindProcess(onlyProcess(g, c, binary).PID)).Kill()).To(Succeed())
}

// processesOf returns the cluster's processes that run binary.
func processesOf(c *cluster.Cluster, binary string) []testkit.Process {
	return must(testkit.Processes(filepath.Dir(c.LogDir())+"/", "/"+binary+" --"))
}

func onlyProcess(g *WithT, c *cluster.Cluster, binary string) testkit.Process {
	found := processesOf(c, binary)
	g.Expect(found).To(HaveLen(1))
	return found[0]
}

func key(namespace, name string) client.ObjectKey {
	return client.ObjectKey{Namespace: namespace, Name: name}
}
