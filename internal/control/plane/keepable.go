package plane

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
)

var (
	addressFlag = regexp.MustCompile(`^(secure-port|bind-address|etcd-servers.*|.*-urls)$`)
	// pathFlag matches those whose file the server may be about to make.
	pathFlag = regexp.MustCompile(`(file|path|dir)$`)
)

// namesAFile reports whether a flag's value is a path. Its name alone does not tell: --runtime-config names none.
func namesAFile(name, value string) bool {
	first, _, _ := strings.Cut(value, ",") // --tls-sni-cert-key names two
	info, err := os.Stat(first)
	return err == nil && info.Mode().IsRegular() || pathFlag.MatchString(name) && value != "" && value != "-"
}

// CheckKeepable returns an error if something in the Env or the settings ties the servers to one run, so that they cannot be kept.
func CheckKeepable(env *envtest.Environment, s settings.Settings) error {
	api, etcd := *cmp.Or(env.ControlPlane.APIServer, &envtest.APIServer{}), *cmp.Or(env.ControlPlane.Etcd, &envtest.Etcd{})
	switch {
	case etcd.DataDir != "" || api.CertDir != "":
		return errors.New("its Env has a DataDir or CertDir of its own")
	case etcd.URL != nil || api.Port != "" || api.SecurePort != 0 || api.Address != "":
		return errors.New("its Env has a fixed address")
	case api.Authn != nil:
		return errors.New("its Env has an authenticator of its own")
	case env.AttachControlPlaneOutput || s.AttachOutput || api.Out != nil || api.Err != nil || etcd.Out != nil || etcd.Err != nil:
		return errors.New("its servers' output goes to this process")
	case s.Audit:
		return errors.New("STEADYENV_AUDIT is set")
	}
	args := slices.Concat(api.Configure().AsStrings(nil), api.Args, etcd.Configure().AsStrings(nil), etcd.Args)
	for i, arg := range args {
		name, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !joined && i+1 < len(args) && !strings.HasPrefix(args[i+1], "--") {
			value = args[i+1]
		}
		if addressFlag.MatchString(name) || namesAFile(name, value) {
			return fmt.Errorf("its flag --%s names a file or an address", name)
		}
	}
	return nil
}

// Identity returns all that decides how the plane's servers behave, apart from this run's addresses.
func (p *Plane) Identity() (identity []string, err error) {
	etcdArgs, err := p.etcdFlags()
	if err != nil {
		return nil, err
	}
	neutral := strings.NewReplacer(p.cfg.Dir, "", p.socketDir, "", p.member, "", "="+p.Port(), "=", ":"+p.Port(), ":")
	for _, arg := range slices.Concat(p.args, etcdArgs) {
		identity = append(identity, neutral.Replace(arg))
	}
	slices.SortStableFunc(identity, func(a, b string) int { return strings.Compare(strings.Split(a, "=")[0], strings.Split(b, "=")[0]) })
	for _, binary := range []string{p.cp.APIServer.Path, p.cp.Etcd.Path} {
		stamp, _, err := binaries.Stamp(binary)
		if err != nil {
			return nil, err
		}
		identity = append(identity, stamp)
	}
	return append(identity, settings.ServerVariables()...), nil
}
