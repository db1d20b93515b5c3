package await

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// run gives a wait its clients and its default deadline, and names it in errors.
func run(ctx context.Context, cfg *rest.Config, what string, limit time.Duration, wait func(context.Context, *kube.Clients) error) error {
	if cfg == nil {
		return errors.New("the REST config is nil")
	}
	c, err := kube.NewClients(cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := poll.ByDefault(ctx, limit)
	defer cancel()
	if err := wait(ctx, c); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	return nil
}
