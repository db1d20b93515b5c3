package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/examples/api"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

// Most tests borrow a cluster, and so also test that Reset cleans up after them.
var (
	plainPool   = newPool(3, func() cluster.Config { return cluster.Config{Scheme: api.Scheme()} })
	widgetPool  = newPool(1, widgetConfig)
	nodePool    = newPool(2, func() cluster.Config { return cluster.Config{Nodes: 3} })
	managedPool = newPool(1, func() cluster.Config { return cluster.Config{Controllers: []string{cluster.CommonControllers}} })
)

func newPool(size int, config func() cluster.Config) *cluster.Pool {
	return cluster.NewPool(size, func() cluster.Config {
		tally.clusters.Add(1)
		return config()
	})
}

// widgetConfig has the example's CRD, with conversion, and its two webhooks.
func widgetConfig() cluster.Config {
	return cluster.Config{Env: &envtest.Environment{
		Scheme:                api.Scheme(),
		CRDDirectoryPaths:     []string{"../examples/config/crd/bases"},
		WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{"../examples/config/webhook"}},
	}}
}

// tally is what `make soak` reports. It counts what goes through the helpers.
var tally struct{ clusters, operators, resets, trials atomic.Int64 }

func TestMain(m *testing.M) {
	gomega.SetDefaultEventuallyTimeout(time.Minute)
	if role := os.Getenv(roleVariable); role != "" {
		roles[role]()
		return
	}
	flag.Parse()
	must(0, flag.Set("test.parallel", "10000")) // borrow and takeTurn bound how many tests run at once
	if testing.Short() {
		fmt.Println("skipped under -short: these tests need kube-apiserver and etcd")
		return
	}
	if signal.Ignored(os.Interrupt) {
		// A background job ignores it, and so would the children that tests
		// interrupt. They do not inherit a handler.
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	}
	dir, err := testkit.Sandbox()
	if err != nil {
		panic(err)
	}
	code := m.Run()
	ctx := context.Background()
	err = errors.Join(plainPool.Stop(ctx), widgetPool.Stop(ctx), managedPool.Stop(ctx), nodePool.Stop(ctx), testkit.EndKeptClusters(), testkit.Leftovers(dir), leftInProcess())
	fmt.Printf("tally: %d clusters %d operators %d resets %d trials\n", tally.clusters.Load(), tally.operators.Load(), tally.resets.Load(), tally.trials.Load())
	if err != nil {
		fmt.Println("FAIL:", err)
	}
	if err != nil || code != 0 {
		fmt.Println("files are kept in", dir)
		os.Exit(1)
	}
	if err := os.RemoveAll(dir); err != nil {
		panic(err)
	}
}

// leftInProcess looks for goroutines and sockets that outlive everything.
func leftInProcess() error {
	ctx, cancel := poll.Within(context.Background(), 30*time.Second)
	defer cancel()
	return poll.Until(ctx, func(context.Context) error {
		var profile strings.Builder
		if err := pprof.Lookup("goroutine").WriteTo(&profile, 1); err != nil {
			return err
		}
		for record := range strings.SplitSeq(profile.String(), "\n\n") {
			ours := strings.Contains(record, "steadyenv") || strings.Contains(record, "net/http") || strings.Contains(record, "grpc")
			if ours && !strings.Contains(record, "leftInProcess") {
				return fmt.Errorf("goroutines are left:\n%s", record)
			}
		}
		if sockets := descriptors("socket:"); sockets > inheritedSockets {
			return fmt.Errorf("%d sockets are left", sockets-inheritedSockets)
		}
		return nil
	})
}

var inheritedSockets = descriptors("socket:")

// descriptors counts the open ones of a kind. Only Linux tells their kind.
func descriptors(kind string) (n int) {
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		if target, _ := os.Readlink("/dev/fd/" + entry.Name()); strings.HasPrefix(target, kind) {
			n++
		}
	}
	return n
}
