package testkit

import (
	"flag"
	"testing"
)

// Main is the TestMain of a package whose examples start servers. Under -short it leaves them out.
func Main(m *testing.M) {
	flag.Parse()
	if testing.Short() && flag.Lookup("test.skip").Value.String() == "" {
		_ = flag.Set("test.skip", "^Example") // any text is a valid value
	}
	m.Run()
}
