package project

import (
	"crypto/tls"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/samples"
)

func TestTheFittestInstallIsChosen(t *testing.T) {
	pod, base := deployment("keeper", plainPod), shipping(plainPod).with(files{"deploy/all.yaml": ""})
	stallCRD := strings.NewReplacer("kiosk", "stall", "Kiosk", "Stall").Replace(kioskCRD)
	kustomized := base.with(files{
		"config/default/kustomization.yaml": "resources: [../manager, rest.yaml]", "config/default/rest.yaml": kioskCRD + roles("keeper"),
		"config/manager/kustomization.yaml": "resources: [pod.yaml]", "config/manager/pod.yaml": pod,
		"all.yaml": kioskCRD + roles("keeper") + pod,
	})
	for name, c := range map[string]struct {
		repository files
		want       string
	}{
		"one file":                  {shipping(plainPod), "deploy/all.yaml"},
		"a directory with the rest": {base.with(files{"k8s/pod.yaml": pod, "k8s/roles.yaml": roles("keeper"), "k8s/crds/a.yaml": kioskCRD}), "k8s"},
		"a directory and the roles beside it": {base.with(files{
			"k8s/pod/a.yaml": pod, "k8s/roles/a.yaml": roles("keeper"), "k8s/crds/a.yaml": kioskCRD, "k8s/samples/a.yaml": kiosk("north", ""),
		}), "k8s/pod and k8s/roles"},
		"kubebuilder's": {kustomized, "config/default"},
		"an overlay with the webhooks": {kustomized.with(files{
			"config/full/kustomization.yaml": "resources: [../default, hooks.yaml]", "config/full/hooks.yaml": webhookOf("keeper"),
		}), "config/full"},
		"such an overlay past another tool's": {base.with(files{
			"op/default/kustomization.yaml": "resources: [all.yaml]", "op/default/all.yaml": kioskCRD + "\n---\n" + roles("keeper") + "\n---\n" + pod,
			"cli/deploy/kustomization.yaml": "resources: []",
			"op/full/kustomization.yaml":    "resources: [../default, hooks.yaml]", "op/full/hooks.yaml": webhookOf("keeper"),
		}), "op/full"},
		"past one that is remote": {kustomized.with(files{"config/default/kustomization.yaml": "resources: ['https://127.0.0.1:1/a']"}), "all.yaml"},
		"past one that lacks a mounted ConfigMap": {kustomized.with(files{
			"config/manager/pod.yaml": deployment("keeper", plainPod+", volumes: [{name: a, configMap: {name: absent}}]"),
		}), "all.yaml"},
		"past one whose role has fallen behind its CRDs": {kustomized.with(files{
			"config/default/rest.yaml": kioskCRD + stallCRD + roles("keeper"),
			"all.yaml":                 kioskCRD + stallCRD + roles("keeper", "{apiGroups: [fair.example.com], resources: [stalls], verbs: [list]}") + pod,
		}), "all.yaml"},
		"not past it for one that only lacks a CRD": {kustomized.with(files{"config/default/rest.yaml": kioskCRD + stallCRD + roles("keeper")}), "config/default"},
		"past one for another project's kinds": {kustomized.with(files{
			"api/v1/types.go":          "// +groupName=fair.example.com\npackage v1\n\ntype Kiosk struct{}\n\ntype KioskList struct{}\n",
			"config/default/rest.yaml": strings.ReplaceAll(kioskCRD+roles("keeper"), "fair.example.com", "circus.example.com"),
		}), "all.yaml"},
		"the settings'": {kustomized.with(files{SettingsFile: "install: all.yaml"}), "all.yaml"},
	} {
		t.Run(name, func(t *testing.T) { NewWithT(t).Expect(c.repository.mustOpen(t).install.String()).To(Equal(c.want)) })
	}
}

func TestAnObjectWithoutANamespaceGoesWhereTheOperatorRuns(t *testing.T) {
	p := shipping(plainPod, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: flags}}\n").mustOpen(t)
	NewWithT(t).Expect(p.install.objects).To(ContainElement(And(HaveField("GetName()", "flags"), HaveField("GetNamespace()", "fair"))))
}

func TestASubjectWithoutANamespaceIsWhereTheOperatorRuns(t *testing.T) {
	account := strings.Replace(roles("keeper"), ", namespace: fair}]", "}]", 1)
	p := shipping(plainPod).with(files{"deploy/all.yaml": kioskCRD + account + deployment("keeper", plainPod)}).mustOpen(t)
	NewWithT(t).Expect(p.install.objects).To(ContainElement(HaveField("Object", HaveKeyWithValue("subjects", ConsistOf(HaveKeyWithValue("namespace", "fair"))))))
}

func TestAChartIsRenderedWithoutFetching(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs helm")
	}
	g := NewWithT(t)
	helmDir, err := exec.Command("bash", "../../scripts/helm.sh").Output()
	g.Expect(err).To(Succeed())
	t.Setenv("PATH", strings.TrimSpace(string(helmDir))+string(os.PathListSeparator)+os.Getenv("PATH"))
	repository := shipping(plainPod).with(files{
		"deploy/all.yaml": "", SettingsFile: "values: {level: '$(touch x); debug'}",
		"charts/fair/Chart.yaml": "apiVersion: v2\nname: fair\nversion: 1.0.0\ndependencies:\n" +
			"- {name: db, version: 1.0.0, repository: 'https://127.0.0.1:1', condition: db.enabled}\n" +
			"- {name: kinds, version: 1.0.0, repository: 'file://../kinds'}",
		"charts/fair/values.yaml":        "db: {enabled: false}",
		"charts/fair/templates/all.yaml": roles("keeper") + deployment("keeper", "containers: [{name: keeper, args: [ {{ quote .Values.level }}, {{ .Release.Namespace }} ]}]"),
		"charts/kinds/Chart.yaml":        "apiVersion: v2\nname: kinds\nversion: 1.0.0", "charts/kinds/crds/a.yaml": kioskCRD,
	})
	_, err = repository.with(files{"charts/fair/templates/db.yaml": `{{ include "db.name" . }}`}).open(t)
	g.Expect(err).To(MatchError(And(MatchRegexp("(?s)db.name.*helm dependency build"), Not(ContainSubstring("symbolic link")))))
	p := repository.mustOpen(t)
	g.Expect(p.operator.args).To(Equal([]string{"$(touch x); debug", "operators"}))
	g.Expect(namesOf(p.install.crds)).To(ConsistOf("kiosks.fair.example.com"))
	g.Expect(p.Notes).To(ConsistOf(ContainSubstring("subchart db")))
}

func TestEachContainerFindsItsProgram(t *testing.T) {
	const flags = `var a, b = flag.Int("shelves"), flag.Int("doors")`
	two := files{"cmd/other/main.go": clientMain}
	for name, c := range map[string]struct {
		container string
		more      files
		want      string
	}{
		"by its image":                {"image: example.com/keeper@sha256:00, args: [-v]", two, "./cmd/keeper -v"},
		"by its image's end":          {"image: 'example.com:5000/fair-other:1'", two, "./cmd/other"},
		"by ko":                       {"image: ko://example.com/fair/v2/cmd/other", two, "./cmd/other"},
		"by the module's name":        {"image: fair", two.with(files{"main.go": clientMain}), "."},
		"behind a wrapper":            {"image: x, command: [/tini, --, /bin/other, run], args: [-v]", two, "./cmd/other run -v"},
		"as the only client":          {"image: x", files{"hack/main.go": "package main"}, "./cmd/keeper"},
		"as the one with controllers": {"image: x", files{"cmd/other/main.go": clientMain + `import _ "k8s.io/client-go/util/workqueue"`}, "./cmd/other"},
		"through a library": {"image: x", files{
			"cmd/keeper/main.go": "package main\nimport _ \"example.com/fair/v2/lib\"", "lib/lib.go": strings.Replace(clientMain, "main", "lib", 1),
		}, "./cmd/keeper"},
		"by a Makefile": {"image: x, command: [/manager]", two.with(files{"Makefile": "build:\n\tgo build -o bin/manager_$(ARCH) cmd/other/main.go\n"}), "./cmd/other"},
		"by a Dockerfile": {"image: boss, args: [-v]", two.with(files{
			"Dockerfile": "FROM golang\nRUN go build -a \\\n  -o /boss ./cmd/other && true\nFROM scratch\nENTRYPOINT [\"/boss\", \"serve\"]\nCMD [\"--help\"]\n",
		}), "./cmd/other serve -v"},
		"in the install's module": {"image: x", files{"tools/go.mod": "module example.com/tools", "tools/main.go": clientMain}, "./cmd/keeper"},
		"by its flags, beside a tool with its name": {"image: keeper, args: [--shelves=2, -doors, '3']",
			files{"cmd/other/main.go": clientMain + "import _ \"k8s.io/client-go/util/workqueue\"\n" + flags}, "./cmd/other --shelves=2 -doors 3"},
		"by its name, if a library has its flags": {"image: keeper, args: [--shelves=2, --doors=3]",
			files{"cmd/other/main.go": clientMain + flags}, "./cmd/keeper --shelves=2 --doors=3"},
		"by the settings":     {"image: keeper, args: [-v]", two.with(files{SettingsFile: "programs: {keeper/main: {package: ./cmd/other, args: [-q]}}"}), "./cmd/other -q"},
		"in another language": {"image: x, command: [kopf], args: [-v]", files{SettingsFile: "programs: {keeper/main: {command: [kopf, run]}}"}, "kopf run -v"},
	} {
		t.Run(name, func(t *testing.T) {
			p := shipping("containers: [{name: main, " + c.container + "}]").with(c.more).mustOpen(t)
			NewWithT(t).Expect(p.operator.commandLine()).To(Equal(c.want))
		})
	}
}

func TestAWebhookServerRunsBesideTheOperator(t *testing.T) {
	g := NewWithT(t)
	p := shipping("containers: [{name: proxy, image: kube-rbac-proxy}, {name: main, image: keeper}]",
		deployment("gate", "containers: [{name: gate}]"), roles("gate"), webhookOf("gate"), deployment("db", "containers: [{name: db}]"),
	).with(files{"cmd/gate/main.go": clientMain}).mustOpen(t)
	g.Expect(p.operator.name).To(Equal("keeper/main"))
	g.Expect(p.operator.webhookPaths).To(BeEmpty())
	g.Expect(p.beside).To(HaveLen(1))
	g.Expect([]any{p.beside[0].name, p.beside[0].webhookPort, p.beside[0].webhookPaths}).To(Equal([]any{"gate/gate", 9444, []string{"/validate"}}))
	g.Expect(p.install.objects).To(ContainElement(HaveField("GetName()", "db")))
	g.Expect(those(p.install.objects, func(o samples.Object) bool { return o.GetKind() == "Deployment" })).To(HaveLen(1))
	g.Expect(p.Notes).To(ConsistOf(ContainSubstring("keeper/proxy does not run")))
}

func TestAProgramThatMayReadDeploymentsFindsItsOwn(t *testing.T) {
	install := kioskCRD + roles("keeper", "{apiGroups: [apps], resources: [deployments], verbs: [get]}") + deployment("keeper", plainPod)
	p := shipping(plainPod).with(files{"deploy/all.yaml": install}).mustOpen(t)
	NewWithT(t).Expect(p.install.objects).To(ContainElement(HaveField("Object", HaveKeyWithValue("spec", HaveKeyWithValue("replicas", BeZero())))))
}

func TestContainersWithOneImageRunOneProgram(t *testing.T) {
	p := shipping("containers: [{name: main, image: x, args: [control]}]",
		deployment("gate", "containers: [{name: main, image: x, args: [admit]}]"), webhookOf("gate")).mustOpen(t)
	NewWithT(t).Expect(p.beside).To(ConsistOf(WithTransform((*program).commandLine, Equal("./cmd/keeper admit"))))
}

func TestOfTwoProgramsWithTheSameRightsTheOperatorHasTheControllers(t *testing.T) {
	const manager = clientMain + "import _ \"sigs.k8s.io/controller-runtime\"\n"
	for _, programs := range []files{
		{"cmd/twin/main.go": manager},
		{"cmd/twin/main.go": manager + "func (r *kiosks) Reconcile() {}", "cmd/keeper/main.go": manager},
		{"cmd/twin/main.go": manager + "var _ = kiosks.SetupWithManager(nil)", "cmd/keeper/main.go": manager},
	} {
		p := shipping(plainPod, deployment("twin", "containers: [{name: main, image: twin}]"), roles("twin")).with(programs).mustOpen(t)
		NewWithT(t).Expect(p.operator.name).To(Equal("twin/main"))
	}
}

func TestWhereItCannotTellItNamesTheLinesToAdd(t *testing.T) {
	secret := "containers: [{name: main, image: keeper, env: [{name: KEY, valueFrom: {secretKeyRef: {name: cloud, key: key}}}]}]"
	for want, repository := range map[string]files{
		`(?s)found no kustomization.*install: `:                 {"README.md": "Nothing."},
		`(?s)config/default: .*not on this machine.*install: `:  {"config/default/kustomization.yaml": "resources: [gone]"},
		`(?s)which program.*keeper/main:.*package: ./cmd/other`: shipping("containers: [{name: main}]").with(files{"cmd/other/main.go": clientMain}),
		`(?s)which program.*command: `:                          shipping(plainPod).with(files{"cmd/keeper/main.go": ""}),
		`(?s)keeper/main or twin/main.*operator: `:              shipping(plainPod, deployment("twin", plainPod), roles("twin")),
		`(?s)started by a script.*args: `:                       shipping("containers: [{name: keeper, command: [sh, -c, keeper -v]}]"),
		`(?s)takes KEY from.*env: \{KEY: `:                      shipping(secret),
		`steadyenv.yaml: .*unknown field "instal"`:              shipping(plainPod).with(files{SettingsFile: "instal: deploy"}),
		`unknown field "arg"`:                                   shipping(plainPod).with(files{SettingsFile: "programs: {keeper/main: {arg: []}}"}),
		`no container keeper; it has keeper/main`:               shipping(plainPod).with(files{SettingsFile: "operator: keeper"}),
		`./cmd/gone is no main package`:                         shipping(plainPod).with(files{SettingsFile: "programs: {keeper/main: {package: ./cmd/gone}}"}),
		`skip names Secret/gone`:                                shipping(plainPod).with(files{SettingsFile: "skip: [Secret/gone]"}),
		`gone: .*no such file`:                                  shipping(plainPod).with(files{SettingsFile: "install: gone"}),
		`values are for a chart`:                                shipping(plainPod).with(files{SettingsFile: "values: {a: b}"}),
	} {
		NewWithT(t).Expect(repository.open(t)).Error().To(MatchError(MatchRegexp(want)))
	}
}

func TestTheWrittenSettingsGiveTheSameProject(t *testing.T) {
	repository := shipping(`containers: [{name: main, image: keeper, args: ["a\nb: c", 'x","y']}]`)
	p := repository.mustOpen(t)
	asSaved := "\ufeff" + strings.ReplaceAll(p.Settings(), "\n", "\r\n")
	for _, text := range []string{p.Settings(), asSaved, strings.Replace(p.Settings(), "# args:", "args:", 1)} {
		again := repository.with(files{SettingsFile: text}).mustOpen(t)
		NewWithT(t).Expect(again.settings.Programs).To(HaveKey("keeper/main"))
		NewWithT(t).Expect(again.summary()).To(Equal(p.summary()))
	}
}

func TestVariablesAndArgumentsAreThePods(t *testing.T) {
	p := shipping(`containers: [{name: main, image: keeper, args: ['--in=$(NS)', '$$(NS)', '$(UNKNOWN)'],
      resources: {limits: {memory: 64Mi}}, envFrom: [{prefix: F_, configMapRef: {name: flags}}], env: [
      {name: NS, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}},
      {name: APP, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}},
      {name: BOTH, value: '$(APP).$(NS)'}, {name: KUBECONFIG, value: /elsewhere},
      {name: MIB, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}},
      {name: KEY, valueFrom: {secretKeyRef: {name: login, key: key}}},
      {name: MAYBE, valueFrom: {secretKeyRef: {name: gone, key: key, optional: true}}},
      {name: GIVEN, valueFrom: {secretKeyRef: {name: gone, key: key}}}]}]`,
		"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: flags, namespace: fair}, data: {A: b}}\n",
		"---\n{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: fair}, data: {key: b3Blbg==}}\n",
	).with(files{
		SettingsFile: "programs: {keeper/main: {env: {GIVEN: 7}}}", "Dockerfile": "FROM scratch\nENV MODE=\"a b\" V=$V\nENTRYPOINT [\"keeper\"]",
	}).mustOpen(t)
	NewWithT(t).Expect(p.operator.args).To(Equal([]string{"--in=fair", "$(NS)", "$(UNKNOWN)"}))
	NewWithT(t).Expect(p.operator.env).To(ConsistOf("NS=fair", "APP=keeper", "BOTH=keeper.fair", "MIB=64", "KEY=open", "F_A=b", "GIVEN=7", "MODE=a b"))
}

const flagsMap = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: flags, namespace: fair}, data: {a: first, b: second}}\n"

func TestVolumesHaveTheirFiles(t *testing.T) {
	g := NewWithT(t)
	p := shipping(`containers: [{name: main, image: keeper, volumeMounts: [{name: flags, mountPath: /etc/flags/}, {name: flags, mountPath: /one, subPath: sub/a},
      {name: issued, mountPath: /tls}, {name: own, mountPath: /own}, {name: renamed, mountPath: /renamed}, {name: mixed, mountPath: /mixed}]}],
      volumes: [{name: flags, configMap: {name: flags, items: [{key: a, path: sub/a}]}},
      {name: issued, secret: {secretName: issued}}, {name: own, secret: {secretName: filled-later}},
      {name: renamed, secret: {secretName: by-a-job, items: [{key: public, path: tls.crt}, {key: key, path: private.pem}]}},
      {name: mixed, projected: {sources: [{serviceAccountToken: {path: token}}, {downwardAPI: {items: [{path: ns, fieldRef: {fieldPath: metadata.namespace}}]}}]}}]`,
		flagsMap, "---\n{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: c, namespace: fair}, spec: {secretName: issued, dnsNames: [hooks.fair.svc]}}\n",
	).with(files{"Dockerfile": "FROM scratch\nCOPY assets /assets\nENTRYPOINT [\"keeper\"]", "assets/a.txt": "copied"}).mustOpen(t)
	mounts, err := p.writeVolumes(p.operator, t.TempDir(), "a token")
	g.Expect(err).To(Succeed())
	read := func(path string) string {
		data, err := os.ReadFile(relocate([]string{path}, mounts)[0])
		g.Expect(err).To(Succeed())
		return string(data)
	}
	for path, want := range map[string]string{"/etc/flags/sub/a": "first", "/one": "first", "/mixed/token": "a token", "/mixed/ns": "fair", "/assets/a.txt": "copied"} {
		g.Expect(read(path)).To(Equal(want), path)
	}
	g.Expect(filepath.Join(mounts["/etc/flags"], "b")).NotTo(BeAnExistingFile())
	issued, err := tls.X509KeyPair([]byte(read("/tls/tls.crt")), []byte(read("/tls/tls.key")))
	g.Expect(err).To(Succeed())
	g.Expect(issued.Leaf.VerifyHostname("hooks.fair.svc")).To(Succeed())
	g.Expect(read("/own/tls.crt")).To(And(ContainSubstring("CERTIFICATE"), Equal(read("/tmp/"+defaultCertDir+"/tls.crt"))))
	g.Expect(tls.X509KeyPair([]byte(read("/renamed/tls.crt")), []byte(read("/renamed/private.pem")))).Error().To(Succeed())
}

func TestTheWorkingDirectoryHasWhatTheImageHasThere(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	p := shipping("containers: [{name: main, image: keeper}]").with(files{
		"Dockerfile": "FROM golang AS builder\nWORKDIR /workspace\nCOPY lib/ lib/\nFROM scratch\nENV HOME=/app\nWORKDIR ${HOME}\n" +
			"COPY --from=builder /workspace/lib/forms ./forms/\nCOPY lib/b.txt /app/e.txt\nCOPY --chown=1 lib/b.txt .\nCOPY --from=other /c.txt d.txt\nENTRYPOINT [\"keeper\"]",
		"lib/forms/a.txt": "of a stage", "lib/b.txt": "copied", "c.txt": "of the module", "forms/a.txt": "hidden",
	}).mustOpen(t)
	mounts, err := p.writeVolumes(p.operator, dir, "")
	g.Expect(err).To(Succeed())
	work, err := p.linkWorkDir(p.operator, dir, mounts)
	g.Expect(err).To(Succeed())
	for name, want := range map[string]string{"forms/a.txt": "of a stage", "b.txt": "copied", "e.txt": "copied", "c.txt": "of the module"} {
		g.Expect(os.ReadFile(filepath.Join(work, name))).To(BeEquivalentTo(want), name)
	}
	g.Expect(filepath.Join(work, "d.txt")).NotTo(BeAnExistingFile())
	g.Expect(relocate([]string{filepath.Dir(p.repo.root)}, mounts)[0]).To(BeADirectory(), "a program may resolve each part of a path")
}

func TestAPathInAManifestCannotLeadOutside(t *testing.T) {
	for _, spec := range []string{
		"containers: [{name: keeper}], volumes: [{name: v, configMap: {name: flags, items: [{key: a, path: ../../../out}]}}]",
		"containers: [{name: keeper}], volumes: [{name: ../../out, configMap: {name: flags}}]",
		"containers: [{name: keeper, volumeMounts: [{name: v, mountPath: /v, subPath: ../../../out}]}]",
	} {
		g, parent := NewWithT(t), t.TempDir()
		g.Expect(os.Mkdir(filepath.Join(parent, "pod"), 0o700)).To(Succeed())
		p := shipping(spec, flagsMap).mustOpen(t)
		g.Expect(p.writeVolumes(p.operator, filepath.Join(parent, "pod"), "")).Error().To(MatchError(ContainSubstring("escapes")))
		g.Expect(os.ReadDir(parent)).To(HaveLen(1))
	}
}

func TestOtherProjectsKindsAreSupplied(t *testing.T) {
	g := NewWithT(t)
	api := func(group, marker, kind string) string {
		return "// +groupName=" + group + "\npackage v1\n\n// " + marker + "\ntype " + kind + " struct{\n}\n\ntype " + kind + "List struct{}\n"
	}
	crdOf := func(group string) string { return strings.ReplaceAll(kioskCRD, "fair.example.com", group) }
	p := files{
		"go.mod":          goMod + "require example.com/zoo v0.0.0\nreplace example.com/zoo => ./.zoo\n",
		"keeper/main.go":  clientMain + "import _ \"example.com/zoo/a/v1\"\nimport _ \"example.com/zoo/b/v1\"\nimport _ \"example.com/zoo/c/v1\"\n",
		"keeper/loose.go": "package main\nconst tentVersion = \"v2\"\nvar tent = Kind{Group: \"loose.example.com\",\n Version: tentVersion, Kind: \"Tent\"}",
		".zoo/go.mod":     "module example.com/zoo\n",
		".zoo/a/v1/a.go":  api("module.example.com", "", "Kiosk"),
		".zoo/crd/a.yaml": strings.Replace(crdOf("module.example.com"), "metadata:", "metadata:\n  labels: {app: '{{ .Release.Name }}'}", 1),
		".zoo/b/v1/b.go":  api("types.example.com", "+genclient:nonNamespaced", "Gateway"),
		".zoo/c/v1/c.go":  api("unused.example.com", "", "Cage"),
		"hack/crds.yaml":  crdOf("repository.example.com") + crdOf("unused.example.com"),
		"deploy/all.yaml": kioskCRD + deployment("keeper", plainPod) + roles("keeper",
			"{apiGroups: [module.example.com, repository.example.com, nowhere.example.com], resources: [kiosks], verbs: [watch]}",
			"{apiGroups: [types.example.com], resources: [gateways], verbs: [watch]}", "{apiGroups: [loose.example.com], resources: [tents], verbs: [watch]}"),
	}.mustOpen(t)
	g.Expect(namesOf(p.supplied)).To(HaveExactElements("gateways.types.example.com", "kiosks.module.example.com", "kiosks.repository.example.com", "tents.loose.example.com"))
	g.Expect(p.supplied[3].Spec.Versions).To(ConsistOf(HaveField("Name", "v2")))
	g.Expect(p.supplied[0].Spec).To(And(HaveField("Scope", BeEquivalentTo("Cluster")), HaveField("Versions", ConsistOf(HaveField("Name", "v1")))))
	g.Expect(p.supplied[1].Spec.Versions[0].Schema.OpenAPIV3Schema.Properties).To(HaveKey("spec"))
	g.Expect(p.supplied[1].Labels).To(BeEmpty(), "the server would refuse a chart's placeholder")
	g.Expect(namesOf(p.kinds)).To(ConsistOf("kiosks.fair.example.com"))
	g.Expect(p.Notes).To(ConsistOf(ContainSubstring("no CRD was found: kiosks.nowhere.example.com")))
}

func TestAnotherProjectsKindThatTheOperatorWritesIsNoneOfItsOwn(t *testing.T) {
	p := shipping(plainPod).with(files{
		"api/v1/types.go": "// +groupName=fair.example.com\npackage v1\n\ntype Kiosk struct{}\n\ntype KioskList struct{}\n",
		"hack/crds.yaml":  strings.ReplaceAll(kioskCRD, "fair.example.com", "circus.example.com"),
		"deploy/all.yaml": kioskCRD + deployment("keeper", plainPod) + roles("keeper", "{apiGroups: [circus.example.com], resources: ['*'], verbs: ['*']}"),
	}).mustOpen(t)
	NewWithT(t).Expect([][]string{namesOf(p.kinds), namesOf(p.supplied)}).To(Equal([][]string{{"kiosks.fair.example.com"}, {"kiosks.circus.example.com"}}))
}

func TestAnAggregatedRoleHasItsParts(t *testing.T) {
	whole := strings.Replace(roles("keeper"), "metadata: {name: keeper}, rules", "metadata: {name: part, labels: {of: keeper}}, rules", 1) + `---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: keeper}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {of: keeper}}]}}
`
	p := shipping(plainPod).with(files{"deploy/all.yaml": kioskCRD + whole + deployment("keeper", plainPod)}).mustOpen(t)
	NewWithT(t).Expect(p.operator.rights.allow(resourceOf(p.kinds[0]), "watch")).To(BeTrue())
}

func TestTheLayoutHasOnlyThePartsThatAreThere(t *testing.T) {
	t.Chdir(files{
		"config/crd/bases/a.yaml": kioskCRD, "config/samples/v1/a.yaml": kiosk("north", ""), "config/components/rbac/a.yaml": roles("keeper"),
		"config/webhook/service.yaml": "apiVersion: v1\nkind: Service\nmetadata: {name: hooks}",
	}.write(t))
	NewWithT(t).Expect(FindLayout(t.Context())).To(Equal(Layout{CRDs: "config/crd/bases", Samples: "config/samples", RBAC: "config/components/rbac"}))
}
