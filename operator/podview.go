package operator

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
	"github.com/steadyenv/steadyenv/internal/run/agent"
)

// These are where a pod has its service account's files, and where controller-runtime and its scaffold serve by default.
const (
	serviceAccountDir                    = "/var/run/secrets/kubernetes.io/serviceaccount"
	defaultProbePort, defaultWebhookPort = 8081, 9443
)

var defaultCertDir = path.Join("k8s-webhook-server", "serving-certs")

// podView gives a binary with the agent the files, ports and variables that it would have in a pod.
type podView struct {
	*binary
	// dir has the agent's socket and the service account's files.
	dir     *workdir.Dir
	network agent.Network
	// session is that of the current process, or of the last.
	session atomic.Pointer[agent.Session]
}

func newPodView(ctx context.Context, b *binary) (v *podView, err error) {
	v = &podView{binary: b, network: agent.Network{Hosts: b.cmd.Hosts, Namespace: cmp.Or(b.cmd.Namespace, metav1.NamespaceDefault)}}
	if v.dir, err = workdir.NewShort(ctx); err != nil {
		return nil, err
	}
	return v, os.Mkdir(v.accountDir(), 0o700)
}

func (v *podView) accountDir() string { return filepath.Join(v.dir.Path, "account") }

// placePorts has the binary's fixed ports become those on which we expect its probe and its webhooks.
// A binary that is told where to serve one of them may use the default port for something else.
func (v *podView) placePorts(probe, webhook, metrics int) {
	told := strings.Join(slices.Concat(v.cmd.Args, v.cmd.Env), " ")
	place := func(given, usual int, variable string, free int) {
		if given == 0 && strings.Contains(told, variable) {
			usual = free
		}
		v.network.Move(cmp.Or(given, usual), free)
	}
	place(v.cmd.ProbePort, defaultProbePort, "$(STEADYENV_PROBE_", probe)
	place(v.cmd.WebhookPort, defaultWebhookPort, "$(STEADYENV_WEBHOOK_PORT)", webhook)
	v.network.Move(metrics, metrics)
}

// mounts returns the variable with the command's mounts and ours.
func (v *podView) mounts(expand func(string) string) (string, error) {
	certs := v.cluster.Router().CertDir
	mounts := map[string]string{
		serviceAccountDir: v.accountDir(), path.Join("/tmp", defaultCertDir): certs, path.Join(os.TempDir(), defaultCertDir): certs,
	}
	given := map[string]string{}
	for from, to := range v.cmd.Mounts {
		to, err := filepath.Abs(expand(to))
		if err != nil {
			return "", err
		}
		given[path.Clean(from)] = to
		maps.DeleteFunc(mounts, func(usual, _ string) bool {
			return usual != serviceAccountDir && strings.HasPrefix(usual, path.Clean(from)+"/")
		})
	}
	// Our own files stay where they are, even below a mount such as /tmp.
	for _, own := range []string{v.cluster.Describe().Dir, certs} {
		mounts[own] = own
	}
	maps.Copy(mounts, given)
	return agent.Mounts(mounts), nil
}

// open prepares for a process that will reach the API server through a door, and returns its variables.
func (v *podView) open(door *rest.Config) ([]string, error) {
	if last := v.session.Load(); last != nil {
		last.Close()
	}
	host, port, err := net.SplitHostPort(tap.Host(door))
	for name, content := range map[string]string{"token": door.BearerToken, "ca.crt": string(door.CAData), "namespace": v.network.Namespace} {
		err = errors.Join(err, os.WriteFile(filepath.Join(v.accountDir(), name), []byte(content), 0o600))
	}
	if err != nil {
		return nil, err
	}
	session, err := agent.Listen(agent.Config{
		Socket: filepath.Join(v.dir.Path, "agent"), API: tap.Host(door),
		Tap: v.tap, Clock: v.cluster.Clock(), Network: &v.network, Failures: v.failures, Unreadable: v.settling.NoteUnreadable,
	})
	if err != nil {
		return nil, err
	}
	v.session.Store(session)
	return []string{
		session.Variable(), "KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + port,
		// A jump of the clock would make a ping look unanswered, and a proxy on loopback would lead past the fence.
		"HTTP2_READ_IDLE_TIMEOUT_SECONDS=0", "NO_PROXY=*",
	}, nil
}

func (v *podView) close() error {
	if session := v.session.Load(); session != nil {
		session.Close()
	}
	v.network.Release()
	return v.dir.Remove()
}
