package goroutines

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestWhatAStackShows(t *testing.T) {
	for stack, want := range map[string]Activity{
		"runnable: main.work":                                                                     Running,
		"sync.Mutex.Lock: main.work":                                                              Running,
		"sync.Cond.Wait: workqueue.(*Typed[...]).Get":                                             "",
		"IO wait: net.(*TCPListener).Accept":                                                      "",
		"IO wait: net.(*conn).Read redis.read":                                                    Reading,
		"IO wait: net.(*conn).Read watch.(*StreamWatcher).receive":                                "",
		"select: net/http.(*Client).Do":                                                           Calling,
		"select: net/http.(*Client).Do k8s.io/client-go/rest.(*Request).Do":                       Requesting,
		"select: k8s.io/client-go/tools/cache.WaitForCacheSync":                                   Syncing,
		"select: k8s.io/client-go/tools/cache.(*Reflector).RunWithContext":                        Reconnecting,
		"select: k8s.io/client-go/rest.(*Request).Do k8s.io/client-go/tools/leaderelection.renew": "",
		"syscall: syscall.Read":                                                                   InSystemCall,
		"syscall: golang.org/x/sys/unix.Kevent fsnotify.read":                                     "",
		"syscall: golang.org/x/sys/windows.GetQueuedCompletionStatus":                             "",
		"syscall: os.(*Process).Wait os/exec.(*Cmd).Run":                                          Calling,
		"sleep, 2 minutes: time.Sleep":                                                            Sleeping,
		"chan receive: main.work":                                                                 Pausing,
	} {
		state, functions, _ := strings.Cut(stack, ": ")
		g := parse("goroutine 7 [" + state + "]:\n" + strings.ReplaceAll(functions, " ", "()\n") + "()\n")
		NewWithT(t).Expect(g.activity()).To(Equal(want), stack)
	}
}
