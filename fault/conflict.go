package fault

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/steadyenv/steadyenv/internal/api/tap"
)

// Conflict gives an object a new version just before a matching write reaches the
// server, as another writer would. The write then meets a real conflict, and watches
// get the event that goes with one. Only writes that name the version they expect are affected.
//
// On an attached cluster the write is refused with a conflict, and there is no event.
type Conflict struct {
	// Match selects the writes that meet a conflict.
	Match Match
	Times int // 0 means until removed
}

func (f Conflict) rule(i *tap.Injection) (tap.Rule, error) {
	return tap.Rule{OnRequest: func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
		if x.Expected == 0 || !f.Match.matchesWrite(x) || !i.Claim(x, f.Times) {
			return next()
		}
		storage := x.Route.Server.Storage
		if storage == nil {
			return x.Refuse(apierrors.NewConflict(x.GVR.GroupResource(), x.Name, errors.New("injected fault: the object has been modified")).Status()), nil
		}
		if err := storage.Touch(x.HTTP.Context(), x.Object); err != nil {
			return nil, err
		}
		return next()
	}}, errors.Join(f.Match.check("update", "patch", "delete"), checkTimes(f.Times))
}
