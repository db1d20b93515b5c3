package testkit

import (
	"flag"
	"runtime"
	"strconv"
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

// RunManyAtOnce raises the default of -parallel, for tests that wait more than they compute.
// The flag itself cannot be given to all packages, since Ginkgo refuses it.
func RunManyAtOnce() {
	_ = flag.Lookup("test.parallel").Value.Set(strconv.Itoa(max(6, runtime.GOMAXPROCS(0)))) // a number is valid
}
