// Package auditing tests Audit on one small operator, into which each test plants a bug or a harmless habit.
package auditing

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

type Stall struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              struct {
		Size         int32               `json:"size"`
		Login        string              `json:"login"`
		Settings     map[string]string   `json:"settings,omitempty"`
		Expose       *Expose             `json:"expose,omitempty"`
		Linger       *metav1.Duration    `json:"linger,omitempty"`
		Discount     int32               `json:"discount,omitempty"`
		Extras       map[string]int32    `json:"extras,omitempty"`
		Paused       bool                `json:"paused,omitempty"`
		Heated       bool                `json:"heated,omitempty"`
		Storage      string              `json:"storage,omitempty"`
		NodeSelector map[string]string   `json:"nodeSelector,omitempty"`
		Tolerations  []corev1.Toleration `json:"tolerations,omitempty"`
	} `json:"spec"`
	Status Status `json:"status,omitzero"`
}

type Expose struct {
	Enabled bool              `json:"enabled,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
}

type Status struct {
	Phase              string             `json:"phase,omitempty"`
	Message            string             `json:"message,omitempty"`
	Tills              int32              `json:"tills,omitempty"`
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
              expose: {type: object, properties: {enabled: {type: boolean}, labels: {type: object, additionalProperties: {type: string}}}}
              linger: {type: string}
              paused: {type: boolean}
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

var (
	pool     = cluster.NewPool(2, config)
	nodePool = cluster.NewPool(1, func() cluster.Config {
		cfg := config()
		cfg.Nodes = 1
		return cfg
	})
)

// traitsVariable turns this program into an operator binary with the traits that it lists.
const traitsVariable = "STALL_KEEPER"

func TestMain(m *testing.M) {
	if traits, isBinary := os.LookupEnv(traitsVariable); isBinary {
		fmt.Fprintln(os.Stderr, serve(strings.Split(traits, ";")))
		os.Exit(1)
	}
	code := m.Run()
	utilruntime.Must(errors.Join(pool.Stop(context.Background()), nodePool.Stop(context.Background())))
	os.Exit(code)
}

func serve(names []string) error {
	var traits []trait
	for _, name := range names {
		traits = append(traits, trait(name))
	}
	if slices.Contains(traits, cannotStart) {
		return errors.New("POD_NAMESPACE must be set")
	}
	ctrl.SetLogger(zap.New())
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{Scheme: config().Scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	ctx := ctrl.SetupSignalHandler()
	return cmp.Or(keeperWith(traits...).Setup(ctx, mgr), mgr.Start(ctx))
}

// binaryOf is auditOf for a binary without the agent, whose stall has no pods.
func binaryOf(traits ...trait) audit.Config {
	names := []string{string(runsNoPods)}
	for _, t := range traits {
		names = append(names, string(t))
	}
	cfg := auditOf()
	cfg.Operator, cfg.Command = operator.Config{}, operator.Command{Path: os.Args[0], Env: []string{traitsVariable + "=" + strings.Join(names, ";")}, NoProbe: true}
	return cfg
}

func borrow(t *testing.T, from *cluster.Pool) (*WithT, *cluster.Cluster) {
	if testing.Short() {
		t.Skip("it needs kube-apiserver and etcd")
	}
	t.Parallel()
	return NewWithT(t), framework.Take(t, from)
}

const loginUser = "made-up-monger"

// auditOf has the sample, and the operator with some traits.
func auditOf(traits ...trait) audit.Config {
	stall := &Stall{ObjectMeta: metav1.ObjectMeta{Name: "fish"}}
	stall.Spec.Size, stall.Spec.Login, stall.Spec.Expose = 2, "login", &Expose{Enabled: true}
	stall.Spec.Settings = map[string]string{"CURRENCY": "EUR", "OPENS": "six"}
	login := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, StringData: map[string]string{"user": loginUser}}
	return audit.Config{Operator: keeperWith(traits...), Objects: []client.Object{stall, login}}
}
