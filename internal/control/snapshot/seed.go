package snapshot

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

// largestValue is below etcd's limit of 1.5 MiB for a request. A CRD without
// descriptions is a fifth larger as protobuf than as the JSON that etcd took.
const largestValue = 1500 << 10

// SeedBuiltIns writes all but the CRDs into an etcd that no API server uses
// yet. Every object gets a new UID, and this run's addresses.
func (p *Plan) SeedBuiltIns(ctx context.Context, etcd *store.Store, apiPort string) error {
	var puts []store.Record
	for _, r := range p.content.Records {
		if r.Key.In(store.CRDs) {
			continue
		}
		value, err := p.personalise(r, apiPort)
		if err != nil {
			return fmt.Errorf("restoring %s: %w", r.Key, err)
		}
		puts = append(puts, store.Record{Key: r.Key, Value: value})
	}
	if err := etcd.Fill(ctx, puts); err != nil {
		return fmt.Errorf("restoring the built-in objects: %w", err)
	}
	return nil
}

// SeedCRDs writes the CRDs for which [Plan.Has] holds under a running server.
// A server that finds them at its start would build their OpenAPI twice. The largest go
// first, since building their handlers, one after the other, takes longest.
func (p *Plan) SeedCRDs(ctx context.Context, etcd *store.Store) error {
	largestFirst := func(a, b record) int { return len(b.Value) - len(a.Value) }
	for _, r := range slices.SortedStableFunc(slices.Values(p.content.Records), largestFirst) {
		if name, isCRD := r.Key.Below(store.CRDs); !isCRD || !p.Has(name) {
			continue
		}
		value, err := p.personalise(r, "")
		if err == nil {
			_, err = etcd.Put(ctx, r.Key, value)
		}
		if err != nil {
			return fmt.Errorf("restoring %s: %w", r.Key, err)
		}
	}
	return nil
}

func (p *Plan) personalise(r record, apiPort string) ([]byte, error) {
	value := r.Value
	// UIDs have one length, so replacing them keeps protobuf intact.
	if fresh := uuid.NewUUID(); len(r.UID) == len(fresh) {
		value = bytes.ReplaceAll(value, []byte(r.UID), []byte(fresh))
	}
	switch {
	case r.Key == store.KubernetesService:
		return retarget(value, apiPort)
	case r.Key.In(store.CRDs) && (len(value) > largestValue || bytes.Contains(value, []byte(conversion.Placeholder.URL))):
		var crd crdstate.CRD
		if err := codec.Into(value, &crd); err != nil {
			return nil, err
		}
		crd = *conversion.Move(&crd, conversion.Placeholder, p.run)
		value, err := encodeCRD(&crd)
		if len(value) > largestValue {
			crd.APIVersion, crd.Kind = crdstate.GVR.GroupVersion().String(), "CustomResourceDefinition"
			return json.Marshal(&crd)
		}
		return value, err
	}
	return value, nil
}

// retarget points the kubernetes Service at this run's API server.
func retarget(value []byte, port string) ([]byte, error) {
	var service corev1.Service
	if err := codec.Into(value, &service); err != nil {
		return nil, err
	}
	for i := range service.Spec.Ports {
		service.Spec.Ports[i].TargetPort = intstr.Parse(port)
	}
	return codec.Protobuf("v1", "Service", &service)
}
