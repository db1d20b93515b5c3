package plane

import (
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/base/settings"
)

func TestOnlyARealFileOrAddressTiesAClusterToItsRun(t *testing.T) {
	for flag, keepable := range map[string]bool{
		"runtime-config=batch/v1=true": true, "audit-log-path=-": true, "token-auth-file=": true, "etcd-prefix=/": true,
		"authorization-config=keepable.go": false, "kubelet-client-key=keepable.go": false, "tls-sni-cert-key=keepable.go,plane.go": false,
		"audit-log-path=not-yet.log": false, "bind-address=127.0.0.1": false,
	} {
		env := &envtest.Environment{}
		name, value, _ := strings.Cut(flag, "=")
		env.ControlPlane.GetAPIServer().Configure().Set(name, value)
		if err := CheckKeepable(env, settings.Settings{}); (err == nil) != keepable {
			t.Errorf("--%s: %v", flag, err)
		}
	}
}
