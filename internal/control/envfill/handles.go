package envfill

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/steadyenv/steadyenv/internal/api/upstream"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/host/child"
)

// Servers is what the handles in an Env act on.
type Servers struct {
	StopAPIServer, StartAPIServer func() error
	Etcd                          *child.Process
}

// ConnectHandles makes the methods of a filled Env's ControlPlane act on our
// servers. Left alone, they would report success and do nothing, or return nil.
func ConnectHandles(env *envtest.Environment, s Servers) error {
	if err := upstream.Check(); err != nil {
		return err
	}
	cp := &env.ControlPlane
	cp.APIServer.Authn = &serverSwitch{Authn: cp.APIServer.Authn, server: cp.APIServer, servers: s}

	// Etcd.Stop signals the process in its state, or in newer versions its group, and waits for it.
	handle, err := s.Etcd.Handle()
	if err != nil {
		return err
	}
	state, exited := upstream.ServerProcess.Make(cp.Etcd), make(chan struct{})
	*upstream.ProcessCommand.Of(state), *upstream.ProcessStopTimeout.Of(state), *upstream.ProcessDone.Of(state) = &exec.Cmd{Process: handle}, cp.Etcd.StopTimeout, exited
	go func() {
		defer close(exited)
		<-s.Etcd.Done()
		mu := upstream.ProcessLock.Of(state)
		mu.Lock()
		defer mu.Unlock()
		*upstream.ProcessExited.Of(state) = true
	}()

	// The deprecated KubeCtl and RESTClientConfig return these.
	kubeconfig, kubectl := filepath.Join(cp.APIServer.CertDir, "default.kubecfg"), upstream.PlaneKubectl.Make(cp)
	*upstream.PlaneConfig.Of(cp) = rest.CopyConfig(env.Config)
	*upstream.KubectlPath.Of(kubectl), *upstream.KubectlOptions.Of(kubectl) = cp.KubectlPath, []string{"--kubeconfig=" + kubeconfig}
	return os.WriteFile(kubeconfig, env.KubeConfig, 0o600)
}

// serverSwitch uses that APIServer.Stop and Start call their authenticator's
// Stop and Start, which is the only hook that they have.
type serverSwitch struct {
	envtest.Authn
	server  *envtest.APIServer
	servers Servers
}

func (s *serverSwitch) Stop() error { return s.servers.StopAPIServer() }

func (s *serverSwitch) Start() error {
	// A server that counts as ready is not launched, so envtest starts no second one.
	*upstream.ProcessReady.Of(upstream.ServerProcess.Of(s.server).Interface()) = true
	return s.servers.StartAPIServer()
}
