package project

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const (
	// accountDir has the service account's files, which the agent supplies.
	accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	// defaultCertDir is where controller-runtime looks for a certificate, below /tmp.
	defaultCertDir = "k8s-webhook-server/serving-certs"
)

// writeVolumes writes a container's volumes into dir, and returns where each of its mount paths leads.
func (p *Project) writeVolumes(c *program, dir, token string) (mounts map[string]string, err error) {
	write := func(volume string, files map[string][]byte) { err = errors.Join(err, writeFiles(dir, volume, files)) }
	write("tmp/"+defaultCertDir, p.spareCertificate)
	// The repository and the pod's own files stay in sight, with the directories above them, even if they lie below /tmp.
	for _, kept := range []string{p.repo.root, dir} {
		if strings.HasPrefix(kept, "/tmp/") {
			write(kept[1:], nil)
		}
	}
	if mounts = map[string]string{"/tmp": filepath.Join(dir, "tmp"), p.repo.root: p.repo.root}; c.source != nil {
		maps.Copy(mounts, c.source.image.files)
	}
	for _, volume := range c.pod.Spec.Volumes {
		write("volumes/"+volume.Name, p.filesOf(c.pod, volume.VolumeSource, token))
	}
	for _, mount := range c.container.VolumeMounts {
		target, source := path.Clean(mount.MountPath), path.Join("volumes", mount.Name, mount.SubPath)
		if _, missing := os.Stat(filepath.Join(dir, source)); missing != nil || !filepath.IsLocal(source) {
			write(source, nil)
		}
		if target != accountDir && target != "/tmp" {
			mounts[target] = filepath.Join(dir, source)
		}
	}
	for target, source := range c.settings.Mounts {
		mounts[target] = p.repo.path(source)
	}
	if err != nil {
		return nil, fmt.Errorf("the volumes of %s: %w", c.name, err)
	}
	return mounts, nil
}

// writeFiles makes a directory in dir, with some files.
func writeFiles(dir, volume string, files map[string][]byte) error {
	// The root keeps a key or a path in the manifests from leading out of dir.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	err = root.MkdirAll(volume, 0o700)
	for name, data := range files {
		file := volume + "/" + name
		err = errors.Join(err, root.MkdirAll(path.Dir(file), 0o700), root.WriteFile(file, data, 0o600))
	}
	return err
}

// filesOf returns the content of a volume. One that no object fills is empty.
func (p *Project) filesOf(pod *corev1.Pod, v corev1.VolumeSource, token string) map[string][]byte {
	var sources []corev1.VolumeProjection
	switch {
	case v.Projected != nil:
		sources = v.Projected.Sources
	case v.ConfigMap != nil:
		return selected(p.install.dataOf("ConfigMap", pod.Namespace, v.ConfigMap.Name), v.ConfigMap.Items)
	case v.Secret != nil:
		return p.secretFiles(pod, v.Secret.SecretName, v.Secret.Items)
	case v.DownwardAPI != nil:
		sources = append(sources, corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{Items: v.DownwardAPI.Items}})
	}
	files := map[string][]byte{}
	for _, s := range sources {
		switch {
		case s.ConfigMap != nil:
			maps.Copy(files, selected(p.install.dataOf("ConfigMap", pod.Namespace, s.ConfigMap.Name), s.ConfigMap.Items))
		case s.Secret != nil:
			maps.Copy(files, p.secretFiles(pod, s.Secret.Name, s.Secret.Items))
		case s.ServiceAccountToken != nil:
			files[s.ServiceAccountToken.Path] = []byte(token)
		case s.DownwardAPI != nil:
			for _, item := range s.DownwardAPI.Items {
				files[item.Path] = []byte(fieldOf(pod, ptr.Deref(item.FieldRef, corev1.ObjectFieldSelector{}).FieldPath))
			}
		}
	}
	return files
}

// secretFiles gives the spare certificate for a Secret that the install leaves missing or empty.
// A Job, the platform or the program itself would fill that, and no kubelet is here to bring the files.
func (p *Project) secretFiles(pod *corev1.Pod, name string, items []corev1.KeyToPath) map[string][]byte {
	data := p.install.dataOf("Secret", pod.Namespace, name)
	maps.DeleteFunc(data, func(key string, value []byte) bool { return len(value) == 0 && p.spareCertificate[key] != nil })
	if len(data) > 0 {
		return selected(data, items)
	}
	// Whatever its keys are, an item's file says which part it is. Without items, the keys may also be those of the Job kube-webhook-certgen.
	spare := p.spareCertificate
	data = map[string][]byte{"cert": spare[corev1.TLSCertKey], "key": spare[corev1.TLSPrivateKeyKey], "ca": spare[corev1.ServiceAccountRootCAKey]}
	maps.Copy(data, spare)
	for _, item := range items {
		if part, isPart := spare[path.Base(item.Path)]; isPart {
			data[item.Key] = part
		}
	}
	return selected(data, items)
}

func selected(data map[string][]byte, items []corev1.KeyToPath) map[string][]byte {
	if len(items) == 0 {
		return data
	}
	files := map[string][]byte{}
	for _, item := range items {
		if value, found := data[item.Key]; found {
			files[item.Path] = value
		}
	}
	return files
}

// relocate rewrites a path below a mount in each argument or variable. It is for a program without the agent, which sees no mounts.
func relocate(words []string, mounts map[string]string) (moved []string) {
	for _, word := range words {
		start := strings.Index(word, "=") + 1
		if local, found := locate(word[start:], mounts); found {
			word = word[:start] + local
		}
		moved = append(moved, word)
	}
	return moved
}

// locate returns where the innermost mount above an absolute path leads it.
func locate(name string, mounts map[string]string) (local string, found bool) {
	name = path.Clean(name)
	for dir, last := name, ""; path.IsAbs(dir) && dir != last; dir, last = path.Dir(dir), dir {
		if local, found := mounts[dir]; found {
			return filepath.Join(local, name[len(dir):]), true
		}
	}
	return "", false
}

// linkWorkDir makes a program's working directory in dir. It has links to what its container has there, and to the rest of its module.
func (p *Project) linkWorkDir(c *program, dir string, mounts map[string]string) (string, error) {
	dir, module := filepath.Join(dir, "work"), p.repo.path(c.source.module)
	entries, unread := os.ReadDir(module)
	unmade := os.Mkdir(dir, 0o700)
	root, err := os.OpenRoot(dir)
	if err := cmp.Or(unread, unmade, err); err != nil {
		return "", err
	}
	defer root.Close()
	// A link fails where an earlier one stands, at that name or above it, and the earlier one then counts.
	link := func(name, target string) { _, _ = root.MkdirAll(path.Dir(name), 0o700), root.Symlink(target, name) }
	for _, target := range slices.Sorted(maps.Keys(mounts)) {
		if name, err := filepath.Rel(c.source.image.abs("."), target); err == nil && filepath.IsLocal(name) && target != mounts[target] {
			link(name, mounts[target])
		}
	}
	for _, entry := range entries {
		link(entry.Name(), filepath.Join(module, entry.Name()))
	}
	return dir, nil
}
