// Package auditing tests Audit on one small operator, into which each test plants a bug or a harmless habit.
package auditing

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/framework"
)

type Stall struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              struct {
		Size     int32             `json:"size"`
		Login    string            `json:"login"`
		Settings map[string]string `json:"settings,omitempty"`
		Expose   *Expose           `json:"expose,omitempty"`
	} `json:"spec"`
	Status Status `json:"status,omitzero"`
}

type Expose struct {
	Enabled bool `json:"enabled,omitempty"`
}

type Status struct {
	Phase              string             `json:"phase,omitempty"`
	Checked            string             `json:"checked,omitempty"`
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

type StallList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Stall `json:"items"`
}

func (s *Stall) DeepCopyObject() runtime.Object     { return copied(s) }
func (l *StallList) DeepCopyObject() runtime.Object { return copied(l) }

func copied[T any](in *T) (out *T) {
	data, err := json.Marshal(in)
	utilruntime.Must(err)
	utilruntime.Must(json.Unmarshal(data, &out))
	return out
}

func stallCRD() (crd *apiextensionsv1.CustomResourceDefinition) {
	utilruntime.Must(yaml.Unmarshal([]byte(`
metadata: {name: stalls.market.example.com}
spec:
  group: market.example.com
  scope: Namespaced
  names: {plural: stalls, kind: Stall}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}
          spec:
            type: object
            required: [size, login]
            properties:
              size: {type: integer, minimum: 1, maximum: 9}
              login: {type: string}
              settings: {type: object, additionalProperties: {type: string}}
              expose: {type: object, properties: {enabled: {type: boolean}}}
`), &crd))
	return crd
}

func config() cluster.Config {
	scheme, version := runtime.NewScheme(), schema.GroupVersion{Group: "market.example.com", Version: "v1"}
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	scheme.AddKnownTypes(version, &Stall{}, &StallList{})
	metav1.AddToGroupVersion(scheme, version)
	return cluster.Config{Scheme: scheme, CRDs: []crdinstall.Source{crdinstall.Objects(stallCRD())}}
}

var pool = cluster.NewPool(2, config)

func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		fmt.Println("skipped under -short: these tests need kube-apiserver and etcd")
		return
	}
	code := m.Run()
	utilruntime.Must(pool.Stop(context.Background()))
	os.Exit(code)
}

func borrow(t *testing.T) (*WithT, *cluster.Cluster) {
	t.Parallel()
	return NewWithT(t), framework.Take(t, pool)
}

// auditOf has the sample, and the operator with some traits.
func auditOf(traits ...trait) audit.Config {
	stall := &Stall{ObjectMeta: metav1.ObjectMeta{Name: "fish"}}
	stall.Spec.Size, stall.Spec.Login, stall.Spec.Expose = 2, "login", &Expose{Enabled: true}
	stall.Spec.Settings = map[string]string{"CURRENCY": "EUR", "OPENS": "six"}
	login := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, StringData: map[string]string{"user": "monger"}}
	return audit.Config{Operator: keeperWith(traits...), Objects: []client.Object{stall, login}}
}
