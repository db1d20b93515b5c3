package goroutines

import (
	"net"
	"net/http"
	"runtime"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

// carriersByRoot says, for the function that each goroutine began with, whether it is a carrier.
func carriersByRoot() map[string]bool {
	records := make([]runtime.StackRecord, runtime.NumGoroutine()+100)
	n, _ := runtime.GoroutineProfile(records)
	found := map[string]bool{}
	for _, record := range records[:n] {
		if stack := record.Stack(); len(stack) > 1 {
			found[runtime.FuncForPC(stack[len(stack)-2]-1).Name()] = isCarrier(stack)
		}
	}
	return found
}

func TestAGlanceLeavesOutOnlyWhatALibraryHasStarted(t *testing.T) {
	g := NewWithT(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	g.Expect(err).NotTo(HaveOccurred())
	server := &http.Server{ReadHeaderTimeout: time.Hour}
	defer server.Close()
	go server.Serve(listener) //nolint:errcheck // the goroutine must begin with Serve
	connection, err := net.Dial("tcp", listener.Addr().String())
	g.Expect(err).NotTo(HaveOccurred())
	defer connection.Close()

	g.Eventually(carriersByRoot, time.Minute).Should(And(
		HaveKeyWithValue("net/http.(*conn).serve", true),
		HaveKeyWithValue("net/http.(*Server).Serve", false),
		HaveKeyWithValue("testing.tRunner", false),
	))
}
