package plane

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/host/ports"
)

// flags are default values, which an Env's Configure calls edit or replace.
type flags map[string][]string

func (p *Plane) etcdFlags() ([]string, error) {
	e := p.cp.Etcd
	clients, peers := e.URL.String(), "http://"+ports.Address(0)
	if p.socketDir != "" {
		clients, peers = "unix://"+clientSocket, "unix://"+peerSocket
	}
	args, err := render(e.Configure(), e.Args, e, flags{
		"name":                  {p.member},
		"data-dir":              {e.DataDir},
		"listen-client-urls":    {clients},
		"advertise-client-urls": {clients},
		"listen-peer-urls":      {peers},
		"unsafe-no-fsync":       {"true"},
		// These times are short, since even a lone member waits for an election time-out before it leads.
		"heartbeat-interval": {"10"},
		"election-timeout":   {"50"},
	})
	if err != nil {
		return nil, err
	}
	return absolutePaths(args)
}

func (p *Plane) apiServerFlags() ([]string, error) {
	s := p.cp.APIServer
	// These are envtest's defaults, which it does not export.
	defaults := flags{
		"allow-privileged":                 {"true"},
		"authorization-mode":               {"RBAC"},
		"bind-address":                     {s.Address},
		"cert-dir":                         {s.CertDir},
		"disable-admission-plugins":        {"ServiceAccount"},
		"etcd-servers":                     {s.EtcdURL.String()},
		"secure-port":                      {s.Port},
		"service-account-issuer":           {s.SecureServing.URL("https", "/").String()},
		"service-account-key-file":         {filepath.Join(s.CertDir, "sa-signer.crt")},
		"service-account-signing-key-file": {filepath.Join(s.CertDir, "sa-signer.key")},
		"service-cluster-ip-range":         {"10.0.0.0/24"},
	}
	if p.cfg.Servers.Nodes > 0 {
		// The simulated nodes give a pod's log to the API server alone, and know it by this certificate.
		defaults["kubelet-client-certificate"] = []string{filepath.Join(s.CertDir, "apiserver.crt")}
		defaults["kubelet-client-key"] = []string{filepath.Join(s.CertDir, "apiserver.key")}
	}
	if p.cfg.Settings.APIServerLogLevel > 0 {
		defaults["v"] = []string{strconv.Itoa(p.cfg.Settings.APIServerLogLevel)}
	}
	if p.cfg.Settings.Audit {
		policy := filepath.Join(p.cfg.Dir, "audit-policy.yaml")
		if err := os.WriteFile(policy, []byte(auditPolicy), 0o600); err != nil {
			return nil, err
		}
		defaults["audit-policy-file"] = []string{policy}
		defaults["audit-log-path"] = []string{filepath.Join(p.cfg.LogDir, "audit.log")}
	}
	args, err := render(s.Configure(), s.Args, s, defaults)
	if err != nil {
		return nil, err
	}
	// Left to itself the server advertises the default route's address, and
	// fails without one. It accepts loopback only if it keeps no endpoints.
	if Flag(args, "advertise-address") == "" {
		args = append(args, "--advertise-address="+ports.Loopback)
	}
	if Flag(args, "advertise-address") == ports.Loopback && Flag(args, "endpoint-reconciler-type") == "" {
		args = append(args, "--endpoint-reconciler-type=none")
	}
	// envtest drops this flag for the servers that no longer have it: all that we support.
	return slices.DeleteFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--insecure-port=") }), nil
}

// Metadata only: request bodies would put Secrets into the log.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, users: ["system:apiserver"]}
- {level: Metadata}
`

// render applies the user's edits to the defaults. The deprecated Args are
// templates over the server's own fields, and the defaults that they name are deleted.
func render(edits *envtest.Arguments, templates []string, server any, defaults flags) ([]string, error) {
	var legacy []string
	for _, text := range templates {
		t, err := template.New("Args").Parse(text)
		if err != nil {
			return nil, err
		}
		var arg strings.Builder
		if err := t.Execute(&arg, server); err != nil {
			return nil, err
		}
		if arg.Len() > 0 {
			name, _, _ := strings.Cut(strings.TrimLeft(arg.String(), "-"), "=")
			delete(defaults, name)
			legacy = append(legacy, arg.String())
		}
	}
	return append(edits.AsStrings(defaults), legacy...), nil
}

// Flag returns the last value given for a flag, or "".
func Flag(args []string, name string) string {
	for _, arg := range slices.Backward(args) {
		if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			return value
		}
	}
	return ""
}

// shapesNoData has the prefixes of the flags that differ between runs, and that do not affect the data in a snapshot.
var shapesNoData = []string{
	"--audit-", "--bind-address=", "--cert-dir=", "--client-ca-file=", "--etcd-servers=", "--kubelet-client-", "--secure-port=",
	"--service-account-issuer=", "--service-account-key-file=", "--service-account-signing-key-file=",
	"--tls-", "--token-auth-file=", "--v=", "--vmodule=",
}

// shapingFlags returns the flags that can affect stored data, with the paths
// of files replaced by their content's hash.
func shapingFlags(args []string) []string {
	var out []string
	for _, arg := range args {
		if slices.ContainsFunc(shapesNoData, func(prefix string) bool { return strings.HasPrefix(arg, prefix) }) {
			continue
		}
		name, value, _ := strings.Cut(arg, "=")
		if info, err := os.Stat(value); err == nil && info.Mode().IsRegular() {
			content, _ := os.ReadFile(value) // the server reports what it cannot read
			arg = fmt.Sprintf("%s=%x", name, sha256.Sum256(content))
		}
		out = append(out, arg)
	}
	return out
}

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
