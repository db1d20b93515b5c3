package kube

import (
	"fmt"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Context is one context of a kubeconfig.
type Context struct {
	Name   string
	Config *rest.Config
	// Extensions are those of the cluster's entry.
	Extensions map[string]runtime.Object
}

// Kubeconfig returns a kubeconfig that names no files. The first context is current.
func Kubeconfig(contexts ...Context) ([]byte, error) {
	out := clientcmdapi.NewConfig()
	out.CurrentContext = contexts[0].Name
	for _, c := range contexts {
		cfg := rest.CopyConfig(c.Config)
		server, _, err := rest.DefaultServerUrlFor(cfg)
		if err != nil {
			return nil, err
		}
		if err := rest.LoadTLSFiles(cfg); err != nil {
			return nil, err
		}
		if cfg.BearerTokenFile != "" {
			token, err := os.ReadFile(cfg.BearerTokenFile)
			if err != nil {
				return nil, fmt.Errorf("reading the token: %w", err)
			}
			cfg.BearerToken = strings.TrimSpace(string(token))
		}
		out.Clusters[c.Name] = &clientcmdapi.Cluster{
			Server:                   strings.TrimSuffix(server.String(), "/"),
			TLSServerName:            cfg.ServerName,
			InsecureSkipTLSVerify:    cfg.Insecure,
			CertificateAuthorityData: cfg.CAData,
			Extensions:               c.Extensions,
		}
		out.AuthInfos[c.Name] = &clientcmdapi.AuthInfo{
			ClientCertificateData: cfg.CertData,
			ClientKeyData:         cfg.KeyData,
			Token:                 cfg.BearerToken,
			Username:              cfg.Username,
			Password:              cfg.Password,
			Impersonate:           cfg.Impersonate.UserName,
			ImpersonateUID:        cfg.Impersonate.UID,
			ImpersonateGroups:     cfg.Impersonate.Groups,
			ImpersonateUserExtra:  cfg.Impersonate.Extra,
			AuthProvider:          cfg.AuthProvider,
			Exec:                  cfg.ExecProvider,
		}
		out.Contexts[c.Name] = &clientcmdapi.Context{Cluster: c.Name, AuthInfo: c.Name}
	}
	return clientcmd.Write(*out)
}
