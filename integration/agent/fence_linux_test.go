package agent

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/operator"
)

// beyond is an address that is not loopback's. It exists only in the test's own network namespace.
var beyond = net.IPv4(192, 0, 2, 1).To4()

const inNamespace = "AGENT_TEST_IN_NAMESPACE"

// ownNetwork runs the test again in a network namespace with nothing but loopback and beyond, and reports whether this is that run.
func ownNetwork(t *testing.T) bool {
	g := NewWithT(t)
	if os.Getenv(inNamespace) == "" {
		g.Expect(operator.Build(t.Context(), operator.Command{Package: toyPackage})).To(Succeed()) // this may need the network
		again := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
		again.Env = append(os.Environ(), inNamespace+"=1", "GOPROXY=off")
		again.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNET, AmbientCaps: []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE},
			UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}},
		}
		output, err := again.CombinedOutput()
		if again.Process == nil {
			t.Skipf("this system allows no network namespace, outside of which a failing fence would let traffic out: %v", err)
		}
		g.Expect(err).To(Succeed(), "%s", output)
		g.Expect(string(output)).To(ContainSubstring("--- PASS: " + t.Name()))
		return false
	}
	g.Expect(net.Interfaces()).NotTo(ContainElement(HaveField("Flags", Satisfy(func(f net.Flags) bool { return f&net.FlagUp != 0 }))))
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	g.Expect(err).To(Succeed())
	defer unix.Close(socket)
	up, _ := unix.NewIfreq("lo")
	up.SetUint16(unix.IFF_UP)
	g.Expect(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, up)).To(Succeed())
	alias, _ := unix.NewIfreq("lo:1")
	g.Expect(alias.SetInet4Addr(beyond)).To(Succeed())
	g.Expect(unix.IoctlIfreq(socket, unix.SIOCSIFADDR, alias)).To(Succeed())
	return true
}

func TestTheFenceLetsThroughOnlyLoopbackAndStandIns(t *testing.T) {
	t.Parallel()
	if !ownNetwork(t) {
		return
	}
	g := NewWithT(t)
	standIn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, "standing in") }))
	defer standIn.Close()
	var reached atomic.Int32
	outside := httptest.NewUnstartedServer(http.NotFoundHandler())
	listener, err := net.Listen("tcp", net.JoinHostPort(beyond.String(), "0"))
	g.Expect(err).To(Succeed())
	outside.Listener, outside.Config.ConnState = listener, func(net.Conn, http.ConnState) { reached.Add(1) }
	outside.Start()
	defer outside.Close()

	to := standIn.Listener.Addr().String()
	s := newStage(t, operator.Command{Hosts: map[string]string{"api.example.com:80": to, "db.default.svc:*": to}})
	for _, url := range []string{"http://api.example.com", "http://db:5432", "http://db.default.svc.cluster.local"} {
		s.Expect(s.ask("calls", url)).To(Equal("standing in"), url)
	}
	s.Expect(s.ask("looks up", "api.example.com")).To(Equal("standing in"))
	s.Expect(s.ask("calls", "https://kubernetes.default.svc")).To(ContainSubstring("unknown authority"), "it leads to the API server")
	s.Expect(s.ask("completes", "kubernetes.default.svc")).To(Equal("kubernetes.default.svc.cluster.local."))

	address := listener.Addr().String()
	refused := SatisfyAll(ContainSubstring("steadyenv refuses"), MatchRegexp("dial tcp|lookup"))
	s.Expect(s.ask("calls", outside.URL)).To(refused)
	s.Expect(s.ask("dials", address)).To(refused)
	s.Expect(s.ask("calls", "http://api.example.com:81")).To(refused)
	s.Expect(s.ask("looks up", "other.example.com")).To(refused)
	var marks []string
	for _, r := range s.records() {
		if r.Mark != nil && r.Mark.Kind == history.DialRefused {
			marks = append(marks, r.Mark.Text)
		}
	}
	s.Expect(marks).To(Equal([]string{address, address, "api.example.com:81", "other.example.com"}))
	self, err := os.Executable()
	s.Expect(err).To(Succeed())
	s.Expect(s.ask("runs", self+"\n-call="+outside.URL)).To(ContainSubstring("connection refused"))
	s.Expect(s.ask("runs", self+"\n-call="+standIn.URL)).To(HavePrefix("200 OK"))
	s.Expect(reached.Load()).To(BeZero())
	s.Expect(http.Get(outside.URL)).To(HaveHTTPStatus(http.StatusNotFound), "without the fence it is within reach")
}
