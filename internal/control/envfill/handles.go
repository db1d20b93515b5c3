package envfill

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"sync"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/base/private"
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
	cp := &env.ControlPlane
	cp.APIServer.Authn = &serverSwitch{Authn: cp.APIServer.Authn, server: cp.APIServer, servers: s}

	// Etcd.Stop signals the process in its state, or in newer versions its group, and waits for it.
	if state := private.Value(reflect.ValueOf(cp.Etcd), "processState"); state.IsValid() {
		handle, err := s.Etcd.Handle()
		if err != nil {
			return err
		}
		state.Set(reflect.New(state.Type().Elem()))
		exited := make(chan struct{})
		private.Set(state.Interface(), "Cmd", &exec.Cmd{Process: handle})
		private.Set(state.Interface(), "StopTimeout", cp.Etcd.StopTimeout)
		private.Set(state.Interface(), "waitDone", exited)
		go func(state any) {
			defer close(exited)
			<-s.Etcd.Done()
			if mu := private.Field[sync.Mutex](state, "errMu"); mu != nil {
				mu.Lock()
				defer mu.Unlock()
				private.Set(state, "exited", true)
			}
		}(state.Interface())
	}

	// The deprecated KubeCtl and RESTClientConfig return these.
	kubeconfig := filepath.Join(cp.APIServer.CertDir, "default.kubecfg")
	kubectl := private.Value(reflect.ValueOf(cp), "defaultUserKubectl")
	if !private.Set(cp, "defaultUserCfg", rest.CopyConfig(env.Config)) || !kubectl.IsValid() {
		return nil // a version of envtest that has dropped them
	}
	kubectl.Set(reflect.New(kubectl.Type().Elem()))
	private.Set(kubectl.Interface(), "Path", cp.KubectlPath)
	private.Set(kubectl.Interface(), "Opts", []string{"--kubeconfig=" + kubeconfig})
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
	state := private.Value(reflect.ValueOf(s.server), "processState")
	if !state.IsValid() || !private.Set(state.Interface(), "ready", true) {
		return errors.New("steadyenv runs this API server; call StartAPIServer on the cluster")
	}
	return s.servers.StartAPIServer()
}
