package mirror

import (
	"flag"
	"testing"
)

// TestMain is here only so that `go test -short` needs no servers.
func TestMain(m *testing.M) {
	flag.Parse()
	if !testing.Short() {
		m.Run()
	}
}
