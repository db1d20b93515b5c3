package project

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/samples"
)

var workloadKinds = []string{"Deployment", "StatefulSet"}

// program is a container of the install, with what is known of how to run it.
type program struct {
	// name is WORKLOAD/CONTAINER.
	name, workload string
	// kind is that of its workload, or "" if the install has none.
	kind      string
	pod       *corev1.Pod
	container corev1.Container
	rights    rights
	settings  programSettings
	// source is nil unless there is exactly one among the choices.
	source  *mainPackage
	choices []*mainPackage
	// isStranger is set if the repository defines API groups, and the container may change nothing in them. It may be another project's operator.
	isStranger bool

	args, env    []string
	webhookPort  int
	webhookPaths []string
}

func (c *program) isKnown() bool { return c.source != nil || len(c.settings.Command) > 0 }

func (c *program) commandLine() string {
	words := slices.Concat(c.settings.Command, c.args)
	if c.source != nil {
		words = slices.Insert(words, 0, c.source.name())
	}
	for i, word := range words {
		words[i] = kube.ShellQuote(word)
	}
	return strings.Join(words, " ")
}

// findContainers lists the install's containers, each with its source if the repository has that.
func (p *Project) findContainers(in *install, mains []*mainPackage) {
	workloads := all[appsv1.Deployment](in, workloadKinds...)
	if len(workloads) == 0 && len(p.settings.Install) > 0 {
		workloads = append(workloads, in.plainWorkload())
	}
	for _, w := range workloads {
		pod := &corev1.Pod{ObjectMeta: w.Spec.Template.ObjectMeta, Spec: w.Spec.Template.Spec}
		pod.Name, pod.Namespace = w.Name+"-0", w.Namespace
		pod.Spec.ServiceAccountName = cmp.Or(pod.Spec.ServiceAccountName, pod.Spec.DeprecatedServiceAccount, "default")
		granted := in.rightsOf(pod)
		for _, container := range pod.Spec.Containers {
			c := &program{name: w.Name + "/" + container.Name, workload: w.Name, kind: w.Kind, pod: pod, container: container, rights: granted}
			c.settings = p.settings.Programs[c.name]
			c.findSource(mains, in.paths[0])
			c.isStranger = len(p.ownGroups) > 0 && !slices.ContainsFunc(granted.custom("update", "patch").UnsortedList(), func(r schema.GroupResource) bool {
				return r.Group == "*" || p.ownGroups.Has(r.Group)
			})
			in.containers = append(in.containers, c)
		}
	}
	// One image and command are one program, whose arguments may make it a controller in one place and a webhook server in another.
	for _, c := range in.containers {
		for _, other := range in.containers {
			isSame := c.container.Image != "" && c.container.Image == other.container.Image && slices.Equal(c.container.Command, other.container.Command)
			if isSame && !c.isKnown() && c.settings.Package == "" {
				c.source = other.source
			}
		}
	}
}

// plainWorkload stands in for the Deployment of an install that has none. It runs as the install's first account.
func (in *install) plainWorkload() *appsv1.Deployment {
	w := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: defaultNamespace, Name: "operator"}}
	w.Spec.Template.Spec.Containers = []corev1.Container{{Name: "operator"}}
	if accounts := all[corev1.ServiceAccount](in, "ServiceAccount"); len(accounts) > 0 {
		w.Namespace, w.Spec.Template.Spec.ServiceAccountName = accounts[0].Namespace, accounts[0].Name
	}
	return w
}

func (c *program) findSource(mains []*mainPackage, install string) {
	isMain := len(c.pod.Spec.Containers) == 1 || c.pod.Annotations["kubectl.kubernetes.io/default-container"] == c.container.Name
	switch given := c.settings.Package; {
	case len(c.settings.Command) > 0:
	case given != "":
		c.choices = those(mains, func(m *mainPackage) bool { return m.dir == path.Clean(given) || m.importPath == given })
	default:
		// Without a name in common, a controller is the program that has the most of the repository's controllers.
		if c.choices = sourcesOf(&c.container, mains); len(c.choices) == 0 && isMain && c.rights.customWrites() > 0 {
			c.choices = those(mains, func(m *mainPackage) bool {
				return m.usesClient && !slices.ContainsFunc(mains, func(other *mainPackage) bool { return other.controllers > m.controllers })
			})
		}
		c.choices = inModuleOf(install, byFlags(&c.container, c.choices, mains))
	}
	if len(c.choices) == 1 {
		c.source = c.choices[0]
	}
}

// choosePrograms tells the operator from the programs that run beside it, and takes their workloads out of the install.
// One that its program may look up stays, with no replicas.
func (p *Project) choosePrograms(context.Context) (err error) {
	in := p.install
	p.Notes = append(p.Notes, in.notes...)
	if err := p.checkSettings(); err != nil {
		return err
	}
	p.assignWebhooks()
	if p.operator, err = p.chooseOperator(); err != nil {
		return err
	}
	p.expectWebhooks()
	for _, c := range in.containers {
		_, isNamed := p.settings.Programs[c.name]
		switch {
		case c == p.operator:
		case c.isKnown() && (isNamed || len(c.webhookPaths) > 0 || c.rights.customWrites() > 0):
			p.beside = append(p.beside, c)
		case c.isKnown() || c.pod == p.operator.pod:
			p.note("The container %s does not run.", c.name)
		}
	}
	in.objects = slices.DeleteFunc(in.objects, func(o samples.Object) bool {
		own := those(in.containers, func(c *program) bool {
			return slices.Contains(workloadKinds, o.GetKind()) && c.workload == o.GetName() && (c.isKnown() || c == p.operator)
		})
		if slices.ContainsFunc(own, (*program).mayLookUpItsWorkload) {
			return unstructured.SetNestedField(o.Object, int64(0), "spec", "replicas") != nil
		}
		return len(own) > 0
	})
	for _, c := range p.programs() {
		if name := in.missingConfigMap(c); name != "" {
			p.note("The install lacks the ConfigMap %s, so %s finds an empty directory there. Its files can be given in mounts.", name, c.name)
		}
		for _, container := range c.pod.Spec.InitContainers {
			p.note("The init container %s/%s does not run, so the volumes lack what it would write.", c.workload, container.Name)
		}
	}
	return nil
}

// mayLookUpItsWorkload reports whether a program may read Deployments. Such a program may make its own the owner of what it creates.
func (c *program) mayLookUpItsWorkload() bool {
	return c.rights.allow(appsv1.Resource("deployments"), "get", "list")
}

func (c *program) knowsItsName() bool {
	return slices.ContainsFunc(c.container.Env, func(v corev1.EnvVar) bool {
		return v.ValueFrom != nil && v.ValueFrom.FieldRef != nil && v.ValueFrom.FieldRef.FieldPath == "metadata.name"
	})
}

// checkSettings refuses settings for something that is not there.
func (p *Project) checkSettings() error {
	if len(p.settings.Values) > 0 && !p.install.hasChart {
		return fmt.Errorf("%s: values are for a chart, and the install is %s; name the chart as install", SettingsFile, p.install)
	}
	for _, id := range p.settings.Skip {
		if !slices.Contains(p.install.skipped, id) && !strings.HasPrefix(id, crdKind+"/") {
			return fmt.Errorf("%s: skip names %s, which is no KIND/NAME of %s", SettingsFile, id, p.install)
		}
	}
	var names []string
	for _, c := range p.install.containers {
		if c.settings.Package != "" && c.source == nil {
			return fmt.Errorf("%s: %s is no main package of the repository", SettingsFile, c.settings.Package)
		}
		names = append(names, c.name)
	}
	for _, name := range append(slices.Sorted(maps.Keys(p.settings.Programs)), p.settings.Operator) {
		if name != "" && !slices.Contains(names, name) {
			return fmt.Errorf("%s: %s has no container %s; it has %s", SettingsFile, p.install, name, kube.Enumerate(names))
		}
	}
	return nil
}

// chooseOperator returns the container that may change the most custom resources, and of two such the one
// that serves no webhook, or else the one with more controllers.
func (p *Project) chooseOperator() (*program, error) {
	fitness := func(a, b *program) int {
		return cmp.Or(
			firstIf(a.name == p.settings.Operator, b.name == p.settings.Operator), firstIf(a.isKnown(), b.isKnown()),
			b.rights.customWrites()-a.rights.customWrites(), firstIf(len(a.choices) > 0, len(b.choices) > 0),
			firstIf(len(a.webhookPaths) == 0, len(b.webhookPaths) == 0),
			cmp.Or(b.source, &mainPackage{}).controllers-cmp.Or(a.source, &mainPackage{}).controllers,
		)
	}
	ranked := slices.SortedStableFunc(slices.Values(p.install.containers), fitness)
	if len(ranked) == 0 {
		return nil, fmt.Errorf("%s has no container", p.install)
	}
	best, given := ranked[0], p.options.Command
	if len(ranked) > 1 && fitness(best, ranked[1]) == 0 {
		what := fmt.Sprintf("cannot tell whether the operator in %s is %s or %s", p.install, best.name, ranked[1].name)
		return nil, p.cannotTell(what, "operator: "+best.name)
	}
	if best.isKnown() || p.options.InProcess || given.Path != "" || given.Package != "" {
		return best, nil
	}
	lines := []string{"programs:", "  " + best.name + ":"}
	for _, m := range best.choices {
		lines = append(lines, "    # package: "+m.name())
	}
	lines = append(lines, "    command: [PROGRAM, ARG]  # or, for a Go program, package: ./DIR")
	return nil, p.cannotTell(fmt.Sprintf("cannot tell which program the container %s of %s runs", best.name, p.install), lines...)
}
