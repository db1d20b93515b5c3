package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/host/controlsocket"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

// marker is the name of the extension that marks our own clusters in a kubeconfig. It survives when kubectl rewrites the file.
const marker = "steadyenv"

var marked = map[string]runtime.Object{marker: &runtime.Unknown{Raw: []byte(`{"temporary":true}`)}}

func serversOf(contexts []kube.Context) (servers []string) {
	for _, c := range contexts {
		servers = append(servers, c.Config.Host)
	}
	return servers
}

// writeKubeconfig writes a kubeconfig into the first cluster's directory, and a copy to the chosen path unless that is empty.
func (s *session) writeKubeconfig(ctx context.Context, contexts []kube.Context, chosen string) error {
	private := filepath.Join(s.running[0].Describe().Dir, "kubeconfig")
	s.kubeconfig = private
	text, err := kube.Kubeconfig(contexts...)
	if err := errors.Join(err, os.WriteFile(private, text, 0o600)); err != nil || chosen == "" {
		return err
	}
	if err := checkKubeconfigPath(ctx, chosen); err != nil {
		return err
	}
	dismiss, err := removeIfKilled(chosen, private)
	if err != nil {
		return err
	}
	s.kubeconfig = chosen
	s.undo = append(s.undo, func(context.Context) error {
		defer dismiss()
		if !hasOnly(chosen, func(c *clientcmdapi.Cluster) bool { return slices.Contains(serversOf(contexts), c.Server) }) {
			return nil // it is gone, or the user has added to it
		}
		return os.Remove(chosen)
	})
	return workdir.WriteFile(chosen, text, 0o600)
}

// checkKubeconfigPath admits a new file, an empty one, and one that an up has left.
func checkKubeconfigPath(ctx context.Context, path string) error {
	holders, err := controlsocket.List(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(holders, func(h controlsocket.Holder) bool { return h.Kubeconfig == path }); i >= 0 {
		return fmt.Errorf("--kubeconfig: %s is in use; end its clusters with `steadyenv down %s`", path, holders[i].ID())
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		_, err = os.Stat(filepath.Dir(path))
	case err != nil, info.Mode().IsRegular() && info.Size() == 0:
	case !info.Mode().IsRegular() || !hasOnly(path, func(c *clientcmdapi.Cluster) bool { return c.Extensions[marker] != nil }):
		err = fmt.Errorf("%s exists, and steadyenv replaces only a file that has nothing but its own clusters", path)
	}
	if err != nil {
		return fmt.Errorf("--kubeconfig: %w", err)
	}
	return nil
}

// hasOnly reports whether a file is a kubeconfig with clusters, all of which are ours, and with no other user.
func hasOnly(path string, ours func(*clientcmdapi.Cluster) bool) bool {
	config, err := clientcmd.LoadFromFile(path)
	if err != nil || len(config.Clusters) == 0 || len(config.AuthInfos) > len(config.Clusters) {
		return false
	}
	for _, c := range config.Clusters {
		if !ours(c) {
			return false
		}
	}
	return true
}
