package explore

import (
	"context"
	"path"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/operator"
)

// Step is what a user of the operator does, such as creating or changing an
// object. It is called once in every run, so it must make its objects anew
// each time. The operator finishes its work before the next step begins.
//
// A finding calls a step by the name of its function, or of the function that has returned it. See also [Named].
type Step func(context.Context, client.Client) error

// Named gives a step the name by which findings call it.
func Named(name string, step Step) Step {
	if step == nil {
		return nil
	}
	return namedStep{name, step}.do
}

// FastForward returns a step that moves the operator's time on. See [operator.FastForward].
func FastForward(d time.Duration) Step {
	return Named("fast-forward "+d.String(), func(ctx context.Context, _ client.Client) error { return operator.FastForward(ctx, d, Cluster(ctx)) })
}

// Cluster returns the cluster on which a step runs, given the step's context, or else nil.
func Cluster(step context.Context) *cluster.Cluster {
	c, _ := step.Value(clusterKey{}).(*cluster.Cluster)
	return c
}

type (
	clusterKey struct{}
	// nameKey marks a call that only asks a named step for its name, since a function can carry no data.
	nameKey struct{}
)

type namedStep struct {
	name string
	step Step
}

func (n namedStep) do(ctx context.Context, cl client.Client) error {
	if name, asked := ctx.Value(nameKey{}).(*string); asked {
		*name = n.name
		return nil
	}
	return n.step(ctx, cl)
}

// unnamed matches what the compiler calls a closure, and the functions that hold a test.
var unnamed = regexp.MustCompile(`^((func)?\d*|init|main|glob|(Test|Benchmark|Example).*)$`)

func (s Step) name() (name string) {
	code := reflect.ValueOf(s).Pointer()
	if code == reflect.ValueOf(namedStep{}.do).Pointer() {
		_ = s(context.WithValue(context.Background(), nameKey{}, &name), nil) // it does nothing else
		return name
	}
	function := strings.NewReplacer("[...]", "", "-fm", "").Replace(path.Base(runtime.FuncForPC(code).Name()))
	for _, part := range slices.Backward(strings.Split(function, ".")[1:]) {
		if !unnamed.MatchString(part) {
			return part
		}
	}
	return ""
}

func (s Step) call(ctx context.Context, c *cluster.Cluster, cl client.Client) error {
	return s(context.WithValue(ctx, clusterKey{}, c), cl)
}
