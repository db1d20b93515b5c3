package nodesim

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/podlife"
	"github.com/steadyenv/steadyenv/internal/host/loopback"
)

// These texts must not contain a colon and a space. The API server would read such a text as a Status in YAML, and lose it.
const (
	noContainers = "exec, attach and port-forward do not work, because the pod is on a node that steadyenv simulates and has no containers"
	noLog        = "the pod is on a node that steadyenv simulates, and has no log until the rule kubelet.Log or the annotation " + podlife.LogAnnotation + " gives it one"
	stranger     = "a node that steadyenv simulates gives logs only to an API server whose --kubelet-client-certificate is signed by the cluster's CA"
)

// serveLogs starts the server to which the API server passes on the requests for a node.
func (s *Simulator) serveLogs(rc *rest.Config) error {
	trust, err := rest.TLSConfigFor(rc)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/containerLogs/{namespace}/{pod}/{container}", func(w http.ResponseWriter, req *http.Request) {
		if isFromAPIServer(req, trust) {
			s.serveLog(w, req)
		} else {
			http.Error(w, stranger, http.StatusBadRequest)
		}
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, noContainers, http.StatusBadRequest) })
	s.server, err = loopback.Listen(tls.RequestClientCert, mux)
	return err
}

// isFromAPIServer keeps the machine's other users from the logs. The caller must have a certificate that we would accept from the API server.
func isFromAPIServer(req *http.Request, trust *tls.Config) bool {
	if len(req.TLS.PeerCertificates) == 0 || trust == nil || trust.RootCAs == nil {
		return false
	}
	_, err := req.TLS.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: trust.RootCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
	return err == nil
}

func (s *Simulator) serveLog(w http.ResponseWriter, req *http.Request) {
	ctx, query := req.Context(), req.URL.Query()
	api, key, name := s.clients.CoreV1(), client.ObjectKey{Namespace: req.PathValue("namespace"), Name: req.PathValue("pod")}, req.PathValue("container")
	pod, err := api.Pods(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	s.rules.RLock()
	text, given := (&podlife.Step{Pod: pod, Orders: s.rules.ordersFor(pod, true)}).Log(name)
	s.rules.RUnlock()
	status := podlife.ContainerStatus(pod, name)
	switch {
	case !given:
		http.Error(w, noLog, http.StatusBadRequest)
		return
	case status.ContainerID == "":
		http.Error(w, fmt.Sprintf("container %q in pod %q is waiting to start", name, key.Name), http.StatusBadRequest)
		return
	case query.Get("previous") == "true" && status.LastTerminationState.Terminated == nil:
		http.Error(w, fmt.Sprintf("previous terminated container %q in pod %q not found", name, key.Name), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, excerpt(text, pod.Status.StartTime.Time, query)) // the reader may have left
	if query.Get("follow") != "true" || query.Get("previous") == "true" {
		return
	}
	_ = http.NewResponseController(w).Flush()
	// A log that is followed ends with its container.
	for {
		next := s.changes.Next()
		pod, err := api.Pods(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
		now := podlife.ContainerStatus(pod, name)
		if err != nil || now == nil || now.State.Running == nil || now.ContainerID != status.ContainerID || poll.Receive(ctx, next) != nil {
			return
		}
	}
}

// excerpt applies a request's options to a log, all of whose lines were written at one time.
func excerpt(text string, written time.Time, query url.Values) string {
	lines := slices.Collect(strings.Lines(text))
	if tail, err := strconv.Atoi(query.Get("tailLines")); err == nil && tail >= 0 {
		lines = lines[max(0, len(lines)-tail):]
	}
	if query.Get("timestamps") == "true" {
		for i, line := range lines {
			lines[i] = written.UTC().Format("2006-01-02T15:04:05.000000000Z07:00 ") + line
		}
	}
	text = strings.Join(lines, "")
	if limit, err := strconv.Atoi(query.Get("limitBytes")); err == nil && limit >= 0 {
		text = text[:min(len(text), limit)]
	}
	return text
}
