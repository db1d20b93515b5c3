package fault

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/report/blame"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// waitLimit is the deadline of waits whose context has none.
const waitLimit = time.Minute

// ErrClosed is the error of injecting a fault into a proxy that has been closed, or an operator that has been stopped.
var ErrClosed = tap.ErrClosed

// errCut breaks off a request, as a lost connection does.
var errCut = errors.New("cut by a fault")

// Fault is one of this package's ways to misbehave.
type Fault interface {
	rule(*tap.Injection) (tap.Rule, error)
}

// Target is what a fault can be injected into: a [Proxy], a [Service], or an operator of either kind.
type Target interface {
	tap.Source
	blame.Source
}

// Inject puts a fault into effect on the target's requests, and on its open
// watches too, until it is removed. An invalid fault is refused.
func Inject(target Target, f Fault) (*Injection, error) {
	if f == nil {
		return nil, errors.New("the fault is nil")
	}
	inner, err := tap.Of(target).Inject(literal(reflect.ValueOf(f)), f.rule)
	if err != nil {
		return nil, err
	}
	return &Injection{inner}, nil
}

// literal spells a fault in Go, without the fields that are zero. Only a duration is given as people write it.
func literal(v reflect.Value) string {
	switch v.Kind() {
	case reflect.Interface, reflect.Pointer:
		return literal(v.Elem())
	case reflect.String:
		return strconv.Quote(v.String())
	case reflect.Struct:
		var fields []string
		for i := range v.NumField() {
			if !v.Field(i).IsZero() {
				fields = append(fields, v.Type().Field(i).Name+": "+literal(v.Field(i)))
			}
		}
		return v.Type().String() + "{" + strings.Join(fields, ", ") + "}"
	default:
		return fmt.Sprint(v)
	}
}

// Injection is a fault in effect.
type Injection struct{ inner *tap.Injection }

// String spells the fault in Go.
func (i *Injection) String() string { return i.inner.String() }

// Hits returns how many requests and watch events the fault has affected.
func (i *Injection) Hits() int { return i.inner.Hits() }

// WaitHit returns once the fault has been hit: for [HoldEvents], when an event
// is being held. It waits for a minute unless ctx has a deadline.
func (i *Injection) WaitHit(ctx context.Context) error {
	ctx, cancel := poll.ByDefault(ctx, waitLimit)
	defer cancel()
	return i.inner.WaitHit(ctx)
}

// Remove ends the fault. It returns when the requests and events that it held
// have been passed on, to the caller or to another fault.
func (i *Injection) Remove(ctx context.Context) error {
	ctx, cancel := poll.ByDefault(ctx, waitLimit)
	defer cancel()
	return i.inner.Remove(ctx)
}
