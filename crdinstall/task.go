package crdinstall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/retry"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Options tune [Install] and [Uninstall].
type Options struct {
	Timeout time.Duration // for each CRD, retries included; 2 minutes by default
	Pause   time.Duration // between two CRDs; none by default
}

// task is the installation or removal of one CRD.
type task struct {
	CRD
	verb    string
	timeout time.Duration
	clients *kube.Clients
	retries atomic.Int64
	stored  *crdstate.CRD // as last seen on the server
}

// withTasks checks the arguments, and calls use with a task for each CRD.
func withTasks(verb string, cfg *rest.Config, crds []CRD, opts Options, use func([]*task) error) error {
	if cfg == nil {
		return errors.New("the REST config is nil")
	}
	if opts.Timeout < 0 || opts.Pause < 0 {
		return fmt.Errorf("negative duration in %+v", opts)
	}
	clients, err := kube.NewClients(cfg)
	if err != nil {
		return err
	}
	defer clients.Close()
	var tasks []*task
	for i, crd := range crds {
		if crd.Object == nil || crd.Object.Name == "" {
			return fmt.Errorf("CRD %d (%s) has no object or no name", i+1, crd.Origin)
		}
		tasks = append(tasks, &task{CRD: crd, verb: verb, timeout: cmp.Or(opts.Timeout, 2*time.Minute), clients: clients})
	}
	return use(tasks)
}

// inTurn runs step for one task after the other, with progress.
func inTurn(ctx context.Context, tasks []*task, pause time.Duration, step func(*task, context.Context) error) error {
	start := time.Now()
	for i, t := range tasks {
		if i > 0 {
			if err := poll.Pause(ctx, pause); err != nil {
				return t.explain(err)
			}
		}
		logs.Info(ctx, fmt.Sprintf("%s CRD %d of %d", t.verb, i+1, len(tasks)),
			"crd", t.Object.Name, "elapsed", time.Since(start).Round(10*time.Millisecond))
		if err := t.run(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

func (t *task) run(ctx context.Context, step func(*task, context.Context) error) error {
	ctx, cancel := poll.Within(retry.Counting(logs.With(ctx, "crd", t.Object.Name), &t.retries), t.timeout)
	defer cancel()
	if err := step(t, ctx); err != nil {
		return t.explain(err)
	}
	return nil
}

func (t *task) explain(err error) error {
	if retry.TooLarge(err) {
		err = fmt.Errorf("%w; the CRD is too large for etcd, so generate it without descriptions (crd:maxDescLen=0)", err)
	}
	var conditions []string
	for _, c := range cmp.Or(t.stored, &crdstate.CRD{}).Status.Conditions {
		conditions = append(conditions, fmt.Sprintf("%s=%s (%s: %s)", c.Type, c.Status, c.Reason, c.Message))
	}
	attempts := "1 attempt"
	if retries := t.retries.Load(); retries > 0 {
		attempts = fmt.Sprintf("%d attempts", retries+1)
	}
	return fmt.Errorf("%s CRD %s from %s failed after %s: %w; last conditions: %s",
		t.verb, t.Object.Name, cmp.Or(t.Origin, "a Go object"), attempts, err, cmp.Or(strings.Join(conditions, ", "), "none"))
}

// request begins a request for CRDs. client-go does not retry it, since package retry does.
func (t *task) request(verb string) *rest.Request {
	return t.clients.CRDs.RESTClient().Verb(verb).Resource(crdstate.GVR.Resource).MaxRetries(0)
}

// send makes a request, with retries, and keeps the CRD that it returns.
func (t *task) send(ctx context.Context, what string, request *rest.Request) error {
	return retry.Do(ctx, what, func(ctx context.Context) error {
		var crd crdstate.CRD
		if err := request.Do(ctx).Into(&crd); err != nil {
			return err
		}
		t.stored = &crd
		return nil
	})
}

func (t *task) fetch(ctx context.Context) error {
	return t.send(ctx, "get", t.request("GET").Name(t.Object.Name))
}
