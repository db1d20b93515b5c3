package project

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/operator"
)

func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_GATE") != "" {
		log.Fatal(runGate())
	}
	m.Run()
}

// runGate is a webhook server that makes its own certificate, and so writes its Service and CA into its configuration.
func runGate() error {
	address, certs := flag.String("address", "", ""), flag.String("certs", "", "")
	flag.Parse()
	cfg, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	patch := `[{"op": "replace", "path": "/webhooks/0/clientConfig", "value": {"service": {"name": "hooks", "namespace": "fair"}}}]`
	if _, err := kubernetes.NewForConfigOrDie(cfg).AdmissionregistrationV1().ValidatingWebhookConfigurations().
		Patch(context.Background(), "fair", types.JSONPatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
		return err
	}
	http.Handle("/validate", &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Denied("the gate in " + os.Getenv("BE_THE_GATE") + " is shut")
	})})
	return http.ListenAndServeTLS(*address, filepath.Join(*certs, "tls.crt"), filepath.Join(*certs, "tls.key"), nil)
}

func start(t *testing.T) *cluster.Cluster {
	if testing.Short() {
		t.Skip("it needs kube-apiserver and etcd")
	}
	c, err := cluster.Start(t.Context(), cluster.Config{})
	NewWithT(t).Expect(err).To(Succeed())
	t.Cleanup(func() { NewWithT(t).Expect(c.Stop(context.Background())).To(Succeed()) })
	return c
}

func TestOnACluster(t *testing.T) {
	c := start(t)
	for name, test := range map[string]func(*testing.T, *cluster.Cluster){
		"samples are found by their kind": samplesAreFound, "the least sample is made": leastSampleIsMade, "the install runs": installRuns,
		"a program finds its Deployment, and sets up its own webhook and certificate": programSetsItselfUp,
		"an outdated example is better than none":                                     outdatedExampleIsUsed, "a helper need not start": helperIsLeftOut,
		"an operator without the fence gets no address from a manual": addressesAreWithheld,
		"a fragment is no sample":                                     fragmentsAreNoSamples,
		"a program's Pod leads to its Deployment":                     podLeadsToItsDeployment,
	} {
		t.Run(name, func(t *testing.T) { test(t, c) })
		NewWithT(t).Expect(c.Reset(t.Context())).To(Succeed())
	}
}

func samplesAreFound(t *testing.T, c *cluster.Cluster) {
	g := NewWithT(t)
	p := shipping(plainPod).with(files{
		"config/samples/a.yaml":    kiosk("plain", "size: 2, roof: flat"),
		"examples/same.yaml":       kiosk("same", "size: 3, roof: steep"),
		"examples/outdated.yaml":   kiosk("outdated", "size: 2, roof: flat, colour: red"),
		"examples/template.yaml":   kiosk("'{{ .Values.name }}'", "size: 2, roof: flat"),
		"test/e2e/locked.yaml":     kiosk("locked, namespace: e2e", "size: 2, roof: flat, login: till"),
		"test/e2e/assert.yaml":     kiosk("awaited", "size: 2, roof: flat, sign: shut") + "status: {ready: true}\n",
		"test/e2e/shelf.yaml":      "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: till, namespace: e2e}\ndates: {}\n",
		"test/e2e/till.yaml":       "apiVersion: v1\nkind: Secret\nmetadata: {name: till, namespace: e2e}\n",
		"test/e2e/unrelated.yaml":  "apiVersion: v1\nkind: Secret\nmetadata: {name: unrelated}\n",
		"test/e2e/sketch.yaml":     "kind: Secret\nmetadata: {name: till}\n",
		"examples/other/till.yaml": "apiVersion: v1\nkind: Secret\nmetadata: {name: till}\n",
		"README.md": "1. Run:\r\n\r\n   ```sh\r\n   kubectl apply -f - <<EOF\r\n   apiVersion: fair.example.com/v1\r\n   kind: Kiosk\r\n" +
			"   metadata: {name: plain}\r\n   spec:\r\n     size: 2\r\n     roof: flat\r\n     sign: open\r\n   EOF\r\n   ```\r\n",
	}).mustOpen(t)
	found, err := p.FindSamples(t.Context(), c, true)
	g.Expect(err).To(Succeed())
	needs := map[string][]string{}
	for _, s := range found.Candidates {
		needs[s.Name] = []string{}
		for _, o := range append(s.Needs, s.Object) {
			needs[s.Name] = append(needs[s.Name], o.File+" in "+o.GetNamespace())
		}
	}
	g.Expect(needs).To(Equal(map[string][]string{
		"Kiosk plain":                        {"config/samples/a.yaml in fair"},
		"Kiosk plain in README.md at line 5": {"README.md:5 in fair"},
		"Kiosk locked":                       {"test/e2e/till.yaml in fair", "test/e2e/locked.yaml in fair"},
	}))
	g.Expect(found.Candidates[0].Name).To(Equal("Kiosk plain"))
	g.Expect(found.Examples).To(HaveLen(4))
	g.Expect(p.Notes).To(ConsistOf(MatchRegexp(`refuses 1 of 5 .*examples/outdated.yaml.*spec.colour`)))
}

func fragmentsAreNoSamples(t *testing.T, c *cluster.Cluster) {
	fragment := func(name string) string { return strings.Replace(kiosk(name, ""), "spec: {}", "", 1) }
	found, err := shipping(plainPod).with(files{
		"examples/a.yaml": kiosk("whole", "size: 2, roof: flat"), "e2e/1.yaml": kiosk("north", "size: 3"), "e2e/2.yaml": fragment("north"),
		"e2e/3.yaml": fragment("south"), "e2e/4.yaml": kiosk("south", "size: 3"), "e2e/5.yaml": fragment("west"), "e2e/6.yaml": kiosk("west", "size: 3"),
	}).mustOpen(t).FindSamples(t.Context(), c, true)
	NewWithT(t).Expect(found.Candidates, err).To(ConsistOf(HaveField("Name", "Kiosk whole")))
}

func addressesAreWithheld(t *testing.T, c *cluster.Cluster) {
	examples := files{
		"config/samples/a.yaml": kiosk("own", "size: 2, roof: flat, login: 'https://own.example.com'"),
		"examples/b.yaml":       kiosk("manual", "size: 2, roof: flat, sign: 'https://api.example.com'"),
	}
	for settings, want := range map[string]int{"": 2, "programs: {keeper/main: {command: [keeper.py]}}": 1} {
		found, err := shipping(plainPod).with(examples).with(files{SettingsFile: settings}).mustOpen(t).FindSamples(t.Context(), c, true)
		NewWithT(t).Expect(found.Candidates, err).To(HaveLen(want))
		NewWithT(t).Expect(found.Candidates[0].Name).To(Equal("Kiosk own"))
	}
}

func leastSampleIsMade(t *testing.T, c *cluster.Cluster) {
	found, err := shipping(plainPod).with(files{"config/samples/a.yaml": kiosk("untouched", "")}).mustOpen(t).FindSamples(t.Context(), c, true)
	NewWithT(t).Expect(found.Candidates, err).To(HaveLen(1))
	NewWithT(t).Expect(found.Candidates[0].Object.Object["spec"]).To(And(HaveLen(2), HaveKeyWithValue("roof", "flat")))
}

func outdatedExampleIsUsed(t *testing.T, c *cluster.Cluster) {
	repository := shipping(plainPod).with(files{"config/samples/a.yaml": kiosk("old", "size: 7, roof: steep, colour: red")})
	found, err := repository.mustOpen(t).FindSamples(t.Context(), c, true)
	NewWithT(t).Expect(found.Candidates, err).To(HaveLen(1))
	NewWithT(t).Expect(found.Candidates[0].Object.Object["spec"]).To(Equal(map[string]any{"size": int64(7), "roof": "steep"}))
}

func helperIsLeftOut(t *testing.T, c *cluster.Cluster) {
	// Its main package has no function main.
	p := shipping(plainPod, deployment("twin", "containers: [{name: main, image: twin}]"), roles("twin")).
		with(files{"cmd/twin/main.go": clientMain, SettingsFile: "operator: keeper/main"}).mustOpen(t)
	d, err := p.Deploy(t.Context(), c)
	NewWithT(t).Expect(d, err).To(HaveField("Notes", ConsistOf(ContainSubstring("twin/main does not start"))))
}

func podLeadsToItsDeployment(t *testing.T, c *cluster.Cluster) {
	g, ctx := NewWithT(t), t.Context()
	pod := "containers: [{name: main, image: keeper, env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}]"
	all := kioskCRD + deployment("keeper", pod) + roles("keeper", "{apiGroups: ['', apps], resources: ['*'], verbs: [get]}")
	d, err := shipping(plainPod).with(files{"deploy/all.yaml": all}).mustOpen(t).Deploy(ctx, c)
	g.Expect(err).To(Succeed())
	account := kubernetes.NewForConfigOrDie(d.Command.RESTConfig)
	own, err := account.CoreV1().Pods("fair").Get(ctx, "keeper-0", metav1.GetOptions{})
	g.Expect(own, err).To(HaveField("OwnerReferences", ConsistOf(HaveField("Kind", "ReplicaSet"))))
	set, err := account.AppsV1().ReplicaSets("fair").Get(ctx, own.OwnerReferences[0].Name, metav1.GetOptions{})
	g.Expect(set, err).To(HaveField("OwnerReferences", ConsistOf(And(HaveField("Kind", "Deployment"), HaveField("Name", "keeper")))))
}

func programSetsItselfUp(t *testing.T, c *cluster.Cluster) {
	g, ctx := NewWithT(t), t.Context()
	pod := "containers: [{name: main, image: keeper, volumeMounts: [{name: v, mountPath: /tls}]}], volumes: [{name: v, secret: {secretName: own, optional: true}}]"
	all := kioskCRD + deployment("keeper", pod) + roles("keeper", "{apiGroups: ['', apps, admissionregistration.k8s.io], resources: ['*'], verbs: ['*']}")
	d, err := shipping(plainPod).with(files{"deploy/all.yaml": all}).mustOpen(t).Deploy(ctx, c)
	g.Expect(err).To(Succeed())
	account := kubernetes.NewForConfigOrDie(d.Command.RESTConfig)
	g.Expect(account.AppsV1().Deployments("fair").Get(ctx, "keeper", metav1.GetOptions{})).To(HaveField("Spec.Replicas", HaveValue(BeZero())))

	own := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "own"}, StringData: map[string]string{"tls.crt": "its own"}}
	g.Expect(account.CoreV1().Secrets("fair").Create(ctx, own, metav1.CreateOptions{})).To(HaveField("Data", HaveLen(1)))
	g.Expect(os.ReadFile(filepath.Join(d.Command.Mounts["/tls"], "tls.crt"))).To(BeEquivalentTo("its own"))

	var configuration admissionv1.ValidatingWebhookConfiguration
	g.Expect(objectsIn("a.yaml", []byte(webhookOf("keeper")))[1].Into(&configuration)).To(Succeed())
	g.Expect(account.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, &configuration, metav1.CreateOptions{})).Error().To(Succeed())
	server := httptest.NewTLSServer(http.StripPrefix("/validate", &admission.Webhook{Handler: admission.HandlerFunc(
		func(_ context.Context, r admission.Request) admission.Response {
			return admission.Denied(r.Name + " is shut out")
		})}))
	defer server.Close()
	rc, _ := running.Of(c)
	backend, err := webhooks.NewRemote(rc.Router().Address, server.Listener.Addr().String(), d.Command.WebhookPaths)
	g.Expect(err).To(Succeed())
	backend.TakeAsDeployed()
	remove, err := rc.Router().Add(ctx, t, backend, backend.Paths)
	g.Expect(err).To(Succeed())
	defer remove(ctx)
	sample, err := samples.Decode(objectsIn("a.yaml", []byte(kiosk("north, namespace: fair", "size: 2, roof: flat")))[0])
	g.Expect(err).To(Succeed())
	g.Eventually(func() error { return c.Client().Create(ctx, sample.DeepCopy(), client.DryRunAll) }, "1m").Should(MatchError(ContainSubstring("north is shut out")))
}

func installRuns(t *testing.T, c *cluster.Cluster) {
	g, ctx := NewWithT(t), t.Context()
	self, _ := os.Executable()
	p := shipping("containers: [{name: main, image: keeper, env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}]",
		flagsMap, webhookOf("gate"), roles("gate", "{apiGroups: [admissionregistration.k8s.io], resources: ['*'], verbs: [get, patch]}"),
		deployment("gate", `containers: [{name: main, args: ['--address=127.0.0.1:$(STEADYENV_WEBHOOK_PORT)', --certs=/certs],
      env: [{name: BE_THE_GATE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}], volumeMounts: [{name: certs, mountPath: /certs}]}],
      volumes: [{name: certs, secret: {secretName: own}}]`),
		"---\n{apiVersion: monitoring.example.com/v1, kind: Monitor, metadata: {name: unserved}}\n",
		`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: admin, namespace: default},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}, subjects: [{kind: ServiceAccount, name: keeper, namespace: fair}]}
`,
	).with(files{SettingsFile: fmt.Sprintf("programs: {gate/main: {command: [%q]}}", self)}).mustOpen(t)
	d, err := p.Deploy(ctx, c)
	g.Expect(err).To(Succeed())
	defer func() { g.Expect(d.Stop(ctx)).To(Succeed()) }()
	g.Expect(d.Command).To(And(HaveField("Package", "./cmd/keeper"), HaveField("Namespace", "fair"), HaveField("NoProbe", true)))

	rc, _ := running.Of(c)
	g.Expect(p.CommandFor(ctx, rc, operator.Command{Path: "old"})).To(And(HaveField("Package", ""), HaveField("Env", ContainElement("POD=keeper-0"))))

	admin, account := kubernetes.NewForConfigOrDie(c.RESTConfig()), kubernetes.NewForConfigOrDie(d.Command.RESTConfig)
	g.Expect(admin.CoreV1().ConfigMaps("fair").Get(ctx, "flags", metav1.GetOptions{})).To(HaveField("Data", HaveLen(2)))
	g.Expect(admin.CoreV1().Pods("fair").Get(ctx, "keeper-0", metav1.GetOptions{})).To(HaveField("Spec.SchedulingGates", HaveLen(1)))
	g.Expect(admin.AppsV1().Deployments("fair").List(ctx, metav1.ListOptions{})).To(HaveField("Items", BeEmpty()))
	_, err = account.CoreV1().ConfigMaps("fair").Get(ctx, "flags", metav1.GetOptions{})
	g.Expect(err).To(MatchError(ContainSubstring(`"system:serviceaccount:fair:keeper" cannot get`)))
	g.Expect(account.CoreV1().Pods("default").List(ctx, metav1.ListOptions{})).Error().To(Succeed(), "admin has it from edit, and that from view")

	sample, err := samples.Decode(objectsIn("a.yaml", []byte(kiosk("north, namespace: fair", "size: 2, roof: flat")))[0])
	g.Expect(err).To(Succeed())
	g.Expect(c.Client().Create(ctx, sample.Unstructured, client.DryRunAll)).To(MatchError(ContainSubstring("the gate in fair is shut")))
}
