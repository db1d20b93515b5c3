package operator

import (
	"errors"
	"fmt"
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

const maxDenials = 100

// noteDenial reports each refusal once, since informers and reconcilers repeat them without end.
func (l *lifecycle) noteDenial(r *history.Record) {
	if !r.Request.Denied() {
		return
	}
	l.update(func() {
		if slices.Contains(l.denials, r.Request.Message) {
			return
		}
		l.denials = append(l.denials[max(0, len(l.denials)+1-maxDenials):], r.Request.Message)
		if !l.allowDenied {
			l.failures.Add(fmt.Errorf("%s was denied a request: %s", l.describe(), r.Request.Message))
		}
	})
}

// denied fails a start that would otherwise wait for a cache that cannot fill.
func (l *lifecycle) denied() (err error) {
	l.update(func() {
		if !l.allowDenied && len(l.denials) > 0 {
			err = errors.New("it lacks permissions")
		}
	})
	return err
}
