package keeper

import (
	"errors"

	"github.com/steadyenv/steadyenv/internal/host/child"
)

// Open refuses Windows, so there is no group to call these for.

func (g *Group) spawn(child.Spec, int) error { return errors.ErrUnsupported }

func killGroup(int) {}
