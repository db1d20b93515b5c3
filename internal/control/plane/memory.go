package plane

import (
	"fmt"
)

// A start with large CRDs spends a quarter of the API server's CPU on garbage
// collection. So the server collects less often, up to a limit near the memory
// that it would take anyway, which grows with the CRDs.
const (
	largeCRDs        = 1 << 20
	baseMemory       = 300 << 20
	memoryPerCRDByte = 150
)

// ExpectCRDs tunes the API server's garbage collector for CRDs of this size as
// protobuf, unless they are small or the user has tuned it.
func (p *Plane) ExpectCRDs(bytes int) {
	if bytes >= largeCRDs && !p.cfg.Settings.TunesGC {
		p.apiServerEnv = []string{"GOGC=400", fmt.Sprintf("GOMEMLIMIT=%dMiB", (baseMemory+memoryPerCRDByte*int64(bytes))>>20)}
	}
}
