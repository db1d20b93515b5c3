package store

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

func TestKeys(t *testing.T) {
	g := NewWithT(t)
	for resource, want := range map[string]Key{
		"configmaps": "configmaps/n/a", "services": "services/specs/n/a", "endpoints": "services/endpoints/n/a", "nodes": "minions/n/a",
		"deployments.apps": "deployments/n/a", "events.events.k8s.io": "events/n/a", "widgets.example.com": "example.com/widgets/n/a",
		"gateways.gateway.networking.k8s.io": "gateway.networking.k8s.io/gateways/n/a", "nodes.example.com": "example.com/nodes/n/a",
		"customresourcedefinitions.apiextensions.k8s.io": CRDs + "n/a",
	} {
		gr := schema.ParseGroupResource(resource)
		g.Expect(KeyOf(gr, "n", "a")).To(Equal(want))
		g.Expect(want.Object()).To(Equal(history.Object{Resource: strings.TrimSuffix(resource, ".events.k8s.io"), Namespace: "n", Name: "a"}))
		g.Expect(want.Dir()).To(Equal(Dir(gr)))
	}
}

func TestOnlyTheServersOwnKeysCountAsThose(t *testing.T) {
	for key, want := range map[Key]bool{
		"leases/kube-system/apiserver-6pzvfwfbtsbk3kq4mdh2ax7uze": true, "masterleases/127.0.0.1": true, "configmaps/kube-system/extension-apiserver-authentication": true,
		"leases/kube-system/apiserver-operator-lock": false, "configmaps/kube-system/extension-apiserver-authentication-copy": false,
	} {
		NewWithT(t).Expect(key.IsTheServers()).To(Equal(want), "%s", key)
	}
}
