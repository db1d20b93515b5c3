package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/cache"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

// timeless returns an object as JSON, without what differs between any two servers.
func timeless(u *unstructured.Unstructured) string {
	var strip func(any)
	strip = func(value any) {
		switch value := value.(type) {
		case map[string]any:
			for _, name := range []string{"uid", "resourceVersion", "creationTimestamp", "time", "lastTransitionTime", "caBundle"} {
				delete(value, name)
			}
			for _, child := range value {
				strip(child)
			}
		case []any:
			for _, child := range value {
				strip(child)
			}
		}
	}
	// Entries are in the order of their times, and the status's say who last set a timestamp.
	managers := map[string]any{}
	for _, entry := range u.GetManagedFields() {
		if entry.Subresource == "" {
			managers[entry.Manager] = entry.FieldsV1
		}
	}
	u.SetManagedFields(nil)
	strip(u.Object)
	return string(must(json.Marshal([]any{u.Object, managers})))
}

// contents returns all that a client can see of a cluster, with its addresses made neutral.
func contents(t *testing.T, c *cluster.Cluster, env *envtest.Environment) (all map[string]string, uids []string) {
	cs, dyn := clientset(t, c.RESTConfig()), dynamic.NewForConfigOrDie(own(t, c.RESTConfig()))
	neutral := strings.NewReplacer(env.ControlPlane.APIServer.Port, "API", fmt.Sprint(env.WebhookInstallOptions.LocalServingPort), "HOOKS")
	all = map[string]string{}
	_, lists, err := cs.ServerGroupsAndResources()
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	for _, list := range lists {
		all["discovery "+list.GroupVersion] = string(must(json.Marshal(list)))
	}
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists) {
		for _, r := range list.APIResources {
			gvr := must(schema.ParseGroupVersion(list.GroupVersion)).WithResource(r.Name)
			for _, item := range must(dyn.Resource(gvr).List(t.Context(), metav1.ListOptions{})).Items {
				uids = append(uids, string(item.GetUID()))
				if r.Name == "leases" || r.Name == "events" {
					continue // the server's own, named after the host and renewed on a timer
				}
				if item.GetName() == "extension-apiserver-authentication" {
					item.Object["data"] = strings.Count(fmt.Sprint(item.Object["data"]), "BEGIN CERTIFICATE")
				}
				all[fmt.Sprint(gvr, item.GetNamespace(), item.GetName())] = neutral.Replace(timeless(&item))
			}
		}
	}
	for _, path := range []string{"/openapi/v2", "/openapi/v3/apis/examples.steadyenv.io/v1", "/openapi/v3/api/v1"} {
		body, _ := cs.RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(t.Context())
		all[path] = string(body)
	}
	return all, uids
}

// withSettings returns a context whose starts have the settings of ctx with a change.
func withSettings(ctx context.Context, change func(*settings.Settings)) context.Context {
	s := must(settings.From(ctx))
	change(&s)
	return settings.With(ctx, s)
}

func cacheIn(ctx context.Context, dir string) context.Context {
	return withSettings(ctx, func(s *settings.Settings) { s.CacheDir = dir })
}

// ownCache makes t parallel, and gives it an empty cache.
func ownCache(t *testing.T) (_ *WithT, _ context.Context, dir string) {
	takeTurn(t)
	dir = t.TempDir()
	return NewWithT(t), cacheIn(t.Context(), dir), dir
}

// startLogged returns a cluster that ends with t, and the log of its start.
func startLogged(ctx context.Context, t *testing.T, cfg cluster.Config) (*cluster.Cluster, string) {
	t.Helper()
	tally.clusters.Add(1)
	g := NewWithT(t)
	ctx, log := logged(ctx)
	c, err := cluster.Start(ctx, cfg)
	g.Expect(err).To(Succeed())
	t.Cleanup(func() { g.Expect(c.Stop(context.WithoutCancel(ctx))).To(Succeed()) })
	return c, log.text()
}

func snapshots(cache string) []string { return must(filepath.Glob(cache + "/*/*.snapshot")) }

func TestRestoredClusterEqualsAColdOne(t *testing.T) {
	g, ctx, cache := ownCache(t)
	coldConfig, warmConfig := widgetConfig(), widgetConfig()
	cold, log := startLogged(ctx, t, coldConfig)
	g.Expect(log).NotTo(ContainSubstring("snapshot"))

	// As a CI job restores it: elsewhere, with other times and modes.
	moved := filepath.Join(t.TempDir(), "cache")
	g.Expect(os.CopyFS(moved, os.DirFS(cache))).To(Succeed())
	ctx = cacheIn(ctx, moved)
	warm, log := startLogged(ctx, t, warmConfig)
	g.Expect(log).To(And(ContainSubstring("from a snapshot"), Not(ContainSubstring("installing CRD"))))
	expectWatchable(t, warm.RESTConfig(), warmConfig.Env.CRDs[0])

	// OpenAPI follows a moment later, on any server.
	g.Eventually(func(g Gomega) {
		want, coldUIDs := contents(t, cold, coldConfig.Env)
		have, warmUIDs := contents(t, warm, warmConfig.Env)
		g.Expect(have["/openapi/v3/apis/examples.steadyenv.io/v1"]).To(ContainSubstring("Widget"))
		g.Expect(len(want)).To(BeNumerically(">", 150))
		for name := range want {
			g.Expect(have[name]).To(Equal(want[name]), name)
		}
		g.Expect(len(have)).To(Equal(len(want)))
		for _, uid := range warmUIDs {
			g.Expect(coldUIDs).NotTo(ContainElement(uid))
		}
	}).Should(Succeed())
	startOperator(t, warm, operator.Config{Setup: widgetWebhooks(nil)})
	expectWidgetWebhooks(t, warm)

	g.Expect(snapshots(cache)).To(HaveLen(1))
	file := snapshots(cache)[0]
	g.Expect(must(os.Stat(file)).Mode().Perm()).To(BeEquivalentTo(0o600))
	g.Expect(must(os.Stat(filepath.Dir(file))).Mode().Perm()).To(BeEquivalentTo(0o700))
	g.Expect(bytes.Contains(must(os.ReadFile(file)), []byte("-----BEGIN"))).To(BeFalse(), "it holds a key or certificate")
}

func TestSnapshotKey(t *testing.T) {
	g, ctx, _ := ownCache(t)
	kept, edited, dropped := testkit.CRD(group, "Kept"), testkit.CRD(group, "Edited"), testkit.CRD("dropped."+group, "Dropped")
	with := func(crds ...*crd) cluster.Config {
		return cluster.Config{CRDs: []crdinstall.Source{crdinstall.Objects(crds...)}}
	}

	ctx, log := logged(ctx)
	for _, c := range must(cluster.StartAll(ctx, with(kept, edited, dropped), with(kept, edited, dropped), with(kept, edited, dropped))) {
		g.Expect(c.Stop(ctx)).To(Succeed())
	}
	g.Expect(strings.Count(log.text(), "installing CRD 1 of 3")).To(Equal(1), "one builds")
	g.Expect(strings.Count(log.text(), "restoring 3 CRDs")).To(Equal(2), "and the others wait for it")

	edited.Spec.Versions[0].Schema.OpenAPIV3Schema.Required = []string{"size"}
	c, text := startLogged(ctx, t, with(kept, edited))
	g.Expect(text).To(containAll("restoring 1 CRDs", "installing CRD 1 of 1"))
	g.Expect(c.Client().Create(ctx, testkit.Object(edited, "default", "a"))).To(failWith("size", "Required"))
	g.Expect(second(storedCRD(c, dropped.Name))).To(beNotFound())

	flagged := with(kept, edited)
	flagged.Env = &envtest.Environment{}
	flagged.Env.ControlPlane.GetAPIServer().Configure().Set("service-cluster-ip-range", "10.9.0.0/24")
	c, text = startLogged(ctx, t, flagged)
	g.Expect(text).NotTo(ContainSubstring("from a snapshot"))
	var service corev1.Service
	g.Expect(c.Client().Get(ctx, key("default", "kubernetes"), &service)).To(Succeed())
	g.Expect(service.Spec.ClusterIP).To(Equal("10.9.0.1"))
}

// logOfVisit returns the log of a start. Its cluster is stopped at once, since even an idle one costs CPU.
func logOfVisit(ctx context.Context, cfg cluster.Config) string {
	ctx, log := logged(ctx)
	visit(ctx, cfg)
	return log.text()
}

func TestDamagedOrUnwritableCache(t *testing.T) {
	g, ctx, dir := ownCache(t)
	visit(ctx, cluster.Config{})
	file := snapshots(dir)[0]
	g.Expect(os.Truncate(file, must(os.Stat(file)).Size()/2)).To(Succeed())
	g.Expect(logOfVisit(ctx, cluster.Config{})).To(And(ContainSubstring("warning: rebuilding a snapshot"), Not(ContainSubstring("from a snapshot"))))

	// The rebuilt entry keeps a right checksum, and the Service in it can no longer be decoded.
	entries := cache.Open(must(settings.From(ctx)))
	head := must(entries.List())[0].Head
	g.Expect(entries.Put(head, bytes.ReplaceAll(must(entries.Get(head.Kind, head.Key)), []byte("k8s\x00"), []byte("k9s\x00")))).To(Succeed())
	g.Expect(logOfVisit(ctx, cluster.Config{})).To(containAll("from a snapshot", "warning: rebuilding a snapshot", "restoring services/specs"))

	c, log := startLogged(ctx, t, cluster.Config{})
	g.Expect(log).To(And(ContainSubstring("from a snapshot"), Not(ContainSubstring("warning"))))
	expectStartupHooksHaveRun(t, c)
	g.Expect(c.Stop(ctx)).To(Succeed())

	// Even root cannot make a directory inside a file.
	g.Expect(logOfVisit(cacheIn(ctx, writeFile(t.TempDir(), "file", "")), cluster.Config{})).To(ContainSubstring("warning: starting cold"))
}

// expectStartupHooksHaveRun also restarts the server. The hooks that make the built-in roles would bring back one that a test has deleted.
func expectStartupHooksHaveRun(t *testing.T, c *cluster.Cluster) {
	g, ctx := NewWithT(t), t.Context()
	hookHasRun := func() ([]byte, error) {
		return clientset(t, c.RESTConfig()).RESTClient().Get().AbsPath("/readyz/poststarthook/rbac/bootstrap-roles").DoRaw(ctx)
	}
	g.Expect(hookHasRun()).To(BeEquivalentTo("ok"))
	g.Expect(c.StopAPIServer(ctx)).To(Succeed())
	g.Expect(c.StartAPIServer(ctx)).To(Succeed())
	g.Expect(hookHasRun()).To(BeEquivalentTo("ok"))
}

// As protobuf, this CRD is too large for etcd, and as JSON it is not.
func TestCRDNearEtcdsLimitIsRestored(t *testing.T) {
	const limit = 1536 << 10
	g, ctx, _ := ownCache(t)
	large := testkit.CRD(group, "Large")
	schema := large.Spec.Versions[0].Schema.OpenAPIV3Schema
	// Fields make the two encodings differ, and cost the server much. A description fills the rest.
	for i := range 5000 {
		schema.Properties[fmt.Sprint("f", i)] = apiextensionsv1.JSONSchemaProps{Type: "string"}
	}
	schema.Description = strings.Repeat("x", limit+1000-large.Size())
	g.Expect(large.Size()).To(BeNumerically(">", limit))
	cfg := cluster.Config{CRDs: []crdinstall.Source{crdinstall.Objects(large)}}
	visit(ctx, cfg)
	c, log := startLogged(ctx, t, cfg)
	g.Expect(log).To(And(ContainSubstring("restoring 1 CRDs"), Not(ContainSubstring("warning"))))
	g.Expect(c.Client().Create(t.Context(), testkit.Object(large, "default", "a"))).To(Succeed())
}
