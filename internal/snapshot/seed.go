package snapshot

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/steadyenv/steadyenv/internal/crdstate"
	"github.com/steadyenv/steadyenv/internal/wire"
)

// batchKeys is below etcd's limit for one transaction.
const batchKeys = 100

// placeholder stands in a snapshot for the conversion webhook's address.
var placeholder = Run{ConversionURL: "https://steadyenv.invalid/convert"}

// SeedBuiltIns writes all but the CRDs into an etcd that no API server uses
// yet. Every object gets a new UID, and this run's addresses.
func (p *Plan) SeedBuiltIns(ctx context.Context, etcd *clientv3.Client, apiPort string) error {
	var puts []clientv3.Op
	for _, r := range p.content.Records {
		if strings.HasPrefix(r.Key, crdstate.Keys) {
			continue
		}
		value, err := p.personalise(r, apiPort)
		if err != nil {
			return fmt.Errorf("restoring %s: %w", r.Key, err)
		}
		puts = append(puts, clientv3.OpPut(p.run.Prefix+r.Key, string(value)))
	}
	for batch := range slices.Chunk(puts, batchKeys) {
		if _, err := etcd.Txn(ctx).Then(batch...).Commit(); err != nil {
			return fmt.Errorf("restoring the built-in objects: %w", err)
		}
	}
	return nil
}

// SeedCRDs writes the CRDs for which [Plan.Has] holds under a running server.
// One that finds them at its start builds their OpenAPI twice. The largest go
// first, since building their handlers, one after the other, takes longest.
func (p *Plan) SeedCRDs(ctx context.Context, etcd *clientv3.Client) error {
	largestFirst := func(a, b record) int { return len(b.Value) - len(a.Value) }
	for _, r := range slices.SortedStableFunc(slices.Values(p.content.Records), largestFirst) {
		if name, isCRD := strings.CutPrefix(r.Key, crdstate.Keys); !isCRD || !p.Has(name) {
			continue
		}
		value, err := p.personalise(r, "")
		if err == nil {
			_, err = etcd.Put(ctx, p.run.Prefix+r.Key, string(value))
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
	case r.Key == serviceKey:
		return retarget(value, apiPort)
	case strings.HasPrefix(r.Key, crdstate.Keys) && bytes.Contains(value, []byte(placeholder.ConversionURL)):
		var crd crdstate.CRD
		if err := decode(value, &crd); err != nil {
			return nil, err
		}
		return encodeCRD(&crd, placeholder, p.run)
	}
	return value, nil
}

// retarget points the kubernetes Service at this run's API server.
func retarget(value []byte, port string) ([]byte, error) {
	var service corev1.Service
	if err := decode(value, &service); err != nil {
		return nil, err
	}
	for i := range service.Spec.Ports {
		service.Spec.Ports[i].TargetPort = intstr.Parse(port)
	}
	return wire.Protobuf("v1", "Service", &service)
}

func decode(value []byte, into runtime.Object) error {
	_, _, err := serializer.NewCodecFactory(runtime.NewScheme()).UniversalDeserializer().Decode(value, nil, into)
	return err
}
