package play

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestACrashIsPlacedWhereThePanicBegan(t *testing.T) {
	const own = "    shop/stalls.open()\n    \t/src/shop/stalls.go:12 +0x95b\n"
	for _, output := range []string{
		"    panic: no till\n\n    goroutine 7 [running]:\n" + own,
		"    panic: no till [recovered, repanicked]\n\n    goroutine 7 [running]:\n    library.Reconcile.func2()\n    \t/mod/library/controller.go:116 +0x1fa\n" +
			"    panic({0x1b76f00?, 0x30df890?})\n    \t/go/src/runtime/panic.go:860 +0x13a\n" + own,
	} {
		value, source := crashIn(output)
		NewWithT(t).Expect(value + " at " + source).To(Equal("no till at /src/shop/stalls.go:12"))
	}
}
