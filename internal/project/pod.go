package project

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// resolvePods works out each program's variables and arguments, as a kubelet would.
func (p *Project) resolvePods(context.Context) error {
	for _, c := range p.programs() {
		env, err := p.variablesOf(c)
		if err != nil {
			return err
		}
		args, isKnown := c.arguments()
		if !isKnown && (c != p.operator || !p.options.InProcess && p.options.Command.Args == nil) {
			return p.cannotTell(fmt.Sprintf("the container %s is started by a script, so its arguments are not known", c.name),
				"programs:", "  "+c.name+":", "    args: [ARG]")
		}
		c.args = []string{}
		for _, arg := range args {
			c.args = append(c.args, expand(arg, env))
		}
		for _, name := range slices.Sorted(maps.Keys(env)) {
			// The way to the cluster is ours to give.
			if name != "KUBECONFIG" && !strings.HasPrefix(name, "KUBERNETES_SERVICE_") {
				c.env = append(c.env, name+"="+env[name])
			}
		}
	}
	return nil
}

// arguments returns what follows the executable on the container's command line.
func (c *program) arguments() (_ []string, isKnown bool) {
	command, args := c.container.Command, c.container.Args
	switch {
	case c.settings.Args != nil:
		return c.settings.Args, true
	case len(c.settings.Command) > 0:
		return args, !slices.Contains(command, "-c")
	case len(command) == 0 && c.source != nil && len(args) == 0:
		command, args = c.source.image.entrypoint, c.source.image.cmd
	case len(command) == 0 && c.source != nil:
		command = c.source.image.entrypoint
	}
	// A wrapper such as an init process may come before the executable.
	words := slices.Concat(command, args)
	i := slices.IndexFunc(command, func(word string) bool { return c.source != nil && c.source.names.Has(path.Base(word)) })
	return words[min(len(command), max(i, 0)+1):], i >= 0 || len(command) == 0 || len(words) < 2 || words[1] != "-c"
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]+\)`)

// expand replaces $(NAME) as Kubernetes does: an unknown name stays, and $$ is one dollar sign.
func expand(text string, env map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if value, ok := env[strings.TrimSuffix(strings.TrimPrefix(match, "$("), ")")]; ok {
			return value
		}
		return strings.Replace(match, "$$", "$", 1)
	})
}

func (p *Project) variablesOf(c *program) (map[string]string, error) {
	env := map[string]string{}
	if c.source != nil {
		for _, v := range c.source.image.env {
			env[v.Name] = v.Value
		}
	}
	for _, from := range c.container.EnvFrom {
		var data map[string][]byte
		if from.ConfigMapRef != nil {
			data = p.install.dataOf("ConfigMap", c.pod.Namespace, from.ConfigMapRef.Name)
		} else if from.SecretRef != nil {
			data = p.install.dataOf("Secret", c.pod.Namespace, from.SecretRef.Name)
		}
		for name, value := range data {
			env[from.Prefix+name] = string(value)
		}
	}
	for _, v := range c.container.Env {
		if v.ValueFrom == nil {
			env[v.Name] = expand(v.Value, env)
			continue
		}
		value, found, optional := p.valueOf(c, v.ValueFrom)
		_, isGiven := c.settings.Env[v.Name]
		isGiven = isGiven || slices.ContainsFunc(p.options.Command.Env, func(given string) bool { return strings.HasPrefix(given, v.Name+"=") })
		if found {
			env[v.Name] = value
		} else if !optional && !isGiven && (c != p.operator || !p.options.InProcess) {
			return nil, p.cannotTell(fmt.Sprintf("the container %s takes %s from a ConfigMap or Secret that is not in %s", c.name, v.Name, p.install),
				"programs:", "  "+c.name+":", "    env: {"+v.Name+": VALUE}")
		}
	}
	maps.Copy(env, c.settings.Env)
	return env, nil
}

func (p *Project) valueOf(c *program, from *corev1.EnvVarSource) (value string, found, optional bool) {
	inData := func(kind, name, key string, optional *bool) (string, bool, bool) {
		value, found := p.install.dataOf(kind, c.pod.Namespace, name)[key]
		return string(value), found, ptr.Deref(optional, false)
	}
	switch {
	case from.ConfigMapKeyRef != nil:
		return inData("ConfigMap", from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Key, from.ConfigMapKeyRef.Optional)
	case from.SecretKeyRef != nil:
		return inData("Secret", from.SecretKeyRef.Name, from.SecretKeyRef.Key, from.SecretKeyRef.Optional)
	case from.FieldRef != nil:
		return fieldOf(c.pod, from.FieldRef.FieldPath), true, false
	case from.ResourceFieldRef != nil:
		side, name, _ := strings.Cut(from.ResourceFieldRef.Resource, ".")
		sides := map[string]corev1.ResourceList{"limits": c.container.Resources.Limits, "requests": c.container.Resources.Requests}
		amount, found := sides[side][corev1.ResourceName(name)]
		divisor := cmp.Or(from.ResourceFieldRef.Divisor.MilliValue(), 1000)
		return strconv.FormatInt((amount.MilliValue()+divisor-1)/divisor, 10), found, true
	}
	return "", false, true
}

// fieldOf returns a field of the downward API.
func fieldOf(pod *corev1.Pod, field string) string {
	fields := map[string]string{
		"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "metadata.uid": "00000000-0000-4000-8000-000000000001",
		"spec.serviceAccountName": pod.Spec.ServiceAccountName, "spec.nodeName": "steadyenv",
		"status.podIP": "127.0.0.1", "status.podIPs": "127.0.0.1", "status.hostIP": "127.0.0.1", "status.hostIPs": "127.0.0.1",
	}
	for whole, entries := range map[string]map[string]string{"metadata.labels": pod.Labels, "metadata.annotations": pod.Annotations} {
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			fields[whole+"['"+key+"']"] = entries[key]
			fields[whole] = strings.TrimPrefix(fmt.Sprintf("%s\n%s=%q", fields[whole], key, entries[key]), "\n")
		}
	}
	return fields[field]
}

// dataOf returns the entries of a ConfigMap or a Secret of the install.
func (in *install) dataOf(kind, namespace, name string) map[string][]byte {
	data := map[string][]byte{}
	add := func(inNamespace, named string, text map[string]string, binary map[string][]byte) {
		if inNamespace == namespace && named == name {
			maps.Copy(data, binary)
			for key, value := range text {
				data[key] = []byte(value)
			}
		}
	}
	if kind == "Secret" {
		for _, s := range all[corev1.Secret](in, kind) {
			add(s.Namespace, s.Name, s.StringData, s.Data)
		}
		return data
	}
	for _, m := range all[corev1.ConfigMap](in, kind) {
		add(m.Namespace, m.Name, m.Data, m.BinaryData)
	}
	return data
}
