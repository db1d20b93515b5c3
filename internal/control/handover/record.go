// Package handover passes a kept cluster from one holder to the next: it
// describes the cluster, finds the one that fits, and makes it as good as new.
package handover

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/control/plane"
	"github.com/steadyenv/steadyenv/internal/control/rewind"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/host/cache"
	"github.com/steadyenv/steadyenv/internal/host/keeper"
)

// A cluster is ended when it is this old, or has had this many holders.
const (
	MaxAge     = 12 * time.Hour
	maxHolders = 2000
)

const recordFile = "record.json"

// Record describes a kept cluster. Only one version of steadyenv ever takes it.
type Record struct {
	// Family is equal for clusters that differ at most in their CRDs.
	Family string
	// Summary describes the configuration to a person.
	Summary string
	Started time.Time
	Servers plane.Kept
	// CRDs has each one's hash, by name.
	CRDs map[string]string
	// Conversion is where the CRDs point, and Endpoint is what was served there.
	Conversion conversion.Address
	Endpoint   webhooks.Endpoint
	// Index has the CRDs without their schemas, so that the next holder need not fetch each of them.
	Index map[string]*crdstate.CRD
	// StateFile has the cluster's content when it is clean.
	StateFile string
	// Note is nil unless the last holder has let go in good order.
	Note *Note
}

// Note is what a holder knows about the API server's memory, which etcd does not show.
type Note struct {
	Written time.Time
	// Began is etcd's revision when the holder had the cluster clean.
	Began history.Revision
	// Changed has those resources that the API server acts on, and that were written to.
	Changed []schema.GroupResource
	Behind  []rewind.CacheMark
}

// Read returns a group's record. A cluster that is still starting has none.
func Read(g *keeper.Group) (r Record, err error) {
	text, err := g.ReadFile(recordFile)
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	return r, err
}

// Write replaces the record of a group that the caller holds.
func (r *Record) Write(g *keeper.Group) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return g.WriteFile(recordFile, text)
}

// WriteWith also stores a new clean state. A holder that is killed meanwhile leaves the old record with the old state.
func (r *Record) WriteWith(g *keeper.Group, clean rewind.State) error {
	var content bytes.Buffer
	if err := gob.NewEncoder(&content).Encode(clean); err != nil {
		return err
	}
	r.StateFile = map[bool]string{false: "state-a", true: "state-b"}[r.StateFile == "state-a"]
	if err := g.WriteFile(r.StateFile, content.Bytes()); err != nil {
		return err
	}
	return r.Write(g)
}

func (r *Record) readState(g *keeper.Group) (state rewind.State, err error) {
	content, err := g.ReadFile(r.StateFile)
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(content)).Decode(&state)
	}
	return state, err
}

// TimeToKeep cuts the time that the user has asked for down to the rest of the cluster's life.
func (r *Record) TimeToKeep(asked time.Duration) time.Duration {
	if len(r.Servers.FrontPorts) >= maxHolders {
		return 0
	}
	return min(asked, MaxAge-time.Since(r.Started))
}

// Family hashes the servers' identity with the version of steadyenv.
func Family(servers []string) string {
	// The path of this file has the version in the module cache, and tells working copies apart.
	_, version, _, _ := runtime.Caller(0)
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			// A vendored copy has no version in its path.
			if module.Path == "github.com/steadyenv/steadyenv" && module.Replace == nil && !strings.Contains(version, "@") {
				version += module.Version
			}
		}
	}
	return cache.Key(append(servers, version)...)
}
