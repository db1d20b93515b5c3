package integration

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

// releasedConfig is the configuration that testdata/cache-format-1 was written
// for, by release 726b1d5 on Kubernetes 1.34.3. A snapshot's key covers the
// content of the binaries, so scripts stand in for them on every machine.
func releasedConfig(t *testing.T) cluster.Config {
	t.Setenv("REAL_APISERVER", realBinaries().APIServer.Path)
	t.Setenv("REAL_ETCD", realBinaries().Etcd.Path)
	env := withAPIServer(script(t, `exec "$REAL_APISERVER" "$@"`))
	env.ControlPlane.Etcd = &envtest.Etcd{Path: script(t, `exec "$REAL_ETCD" "$@"`)}
	env.CRDs = []*crd{testkit.CRD(group, "Released", "v1", "v2")}
	env.WebhookInstallOptions.IgnoreSchemeConvertible = true
	return cluster.Config{Env: env}
}

func TestReleasedCacheEntryIsRestoredWhole(t *testing.T) {
	g, cache := NewWithT(t), t.TempDir()
	g.Expect(os.CopyFS(filepath.Join(cache, "entries-v1"), os.DirFS("testdata/cache-format-1"))).To(Succeed())
	t.Setenv("STEADYENV_CACHE", cache)
	cfg := releasedConfig(t)
	ctx, log := logged(t.Context())
	c := must(cluster.Start(ctx, cfg))
	defer func() { g.Expect(c.Stop(ctx)).To(Succeed()) }()

	g.Expect(log.text()).To(ContainSubstring("from a snapshot"))
	if must(clientset(t, c.RESTConfig()).ServerVersion()).GitVersion != "v1.34.3" {
		g.Expect(log.text()).To(ContainSubstring("it is of Kubernetes v1.34.3"), "the entry is read, and is another server's")
		return
	}
	g.Expect(log.text()).To(And(ContainSubstring("restoring 1 CRDs"), Not(ContainSubstring("installing CRD")), Not(ContainSubstring("warning"))))

	// Restored objects keep their creation times, and one that was lost would be made anew.
	written := must(storedCRD(c, cfg.Env.CRDs[0].Name)).GetCreationTimestamp().Time
	g.Expect(written.UTC().Format("2006-01-02T15")).To(Equal("2026-12-26T11"))
	var roles rbacv1.ClusterRoleList
	g.Expect(c.Client().List(ctx, &roles)).To(Succeed())
	g.Expect(roles.Items).To(And(HaveLen(68), HaveEach(HaveField("CreationTimestamp.Time", BeTemporally("~", written, time.Minute)))))
	g.Expect(must(storedCRD(c, cfg.Env.CRDs[0].Name)).Object).To(HaveKeyWithValue("spec", HaveKeyWithValue("conversion",
		HaveKeyWithValue("webhook", HaveKeyWithValue("clientConfig", HaveKeyWithValue("url", *cfg.Env.CRDs[0].Spec.Conversion.Webhook.ClientConfig.URL))))))
	g.Expect(c.Client().Create(ctx, testkit.Object(cfg.Env.CRDs[0], "default", "a"))).To(Succeed())
}
