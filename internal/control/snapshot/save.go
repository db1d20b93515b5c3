package snapshot

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/cache"
)

// ofThisRun has the prefixes of the keys that name this run's addresses, host or credentials. They are not saved, since each server
// writes its own.
var ofThisRun = []store.Key{store.Leases, "events/", "secrets/", "endpointslices/", "services/endpoints/"}

// Save stores the cluster's keys, if this start is the one that builds the entry. The cluster
// must hold the plan's CRDs and nothing of the user's besides.
func (p *Plan) Save(ctx context.Context, etcd *store.Store, clients *kube.Clients, kubernetes string, crds []*crdstate.CRD) error {
	if p.unlock == nil {
		return nil
	}
	defer p.Close()
	if p.rejected != "" {
		p.cache.Remove(cache.Snapshot, p.rejected)
	}
	omitted := map[store.Key]bool{}
	for _, crd := range crds {
		for _, v := range crd.Spec.Versions {
			// The server registers these anew when it sees the CRD.
			omitted[store.APIServices+store.Key(v.Name+"."+crd.Spec.Group)] = true
		}
	}
	all, _, err := etcd.State(ctx)
	if err != nil {
		return err
	}
	c := content{Kubernetes: kubernetes}
	for _, stored := range all {
		key := stored.Key
		if omitted[key] || key.In(ofThisRun...) || key.IsTheServers() {
			continue
		}
		r := record{Key: key, Value: stored.Value}
		if name, isCRD := key.Below(store.CRDs); isCRD {
			if r.Value, err = p.portableCRD(ctx, clients, name); err != nil {
				return fmt.Errorf("reading %s: %w", key, err)
			}
		}
		meta, err := codec.Meta(r.Value)
		if err != nil {
			return fmt.Errorf("reading %s: %w", key, err)
		}
		r.UID = string(meta.UID)
		c.Records = append(c.Records, r)
	}
	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(c); err != nil {
		return err
	}
	p.head.Summary = fmt.Sprintf("Kubernetes %s, %d CRDs", kubernetes, len(crds))
	return p.cache.Put(p.head, body.Bytes())
}

// portableCRD returns a CRD without this run's conversion address. The server
// stores CRDs as JSON, but reads protobuf too, several times faster.
func (p *Plan) portableCRD(ctx context.Context, clients *kube.Clients, name string) ([]byte, error) {
	if p.Has(name) {
		if i := slices.IndexFunc(p.content.Records, func(r record) bool { return r.Key == store.CRDs+store.Key(name) }); i >= 0 {
			return p.content.Records[i].Value, nil
		}
	}
	crd, err := clients.CRDs.CustomResourceDefinitions().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	crd.ResourceVersion = ""
	return encodeCRD(conversion.Move(crd, p.run, conversion.Placeholder))
}

func encodeCRD(crd *crdstate.CRD) ([]byte, error) {
	return codec.Protobuf(crdstate.GVR.GroupVersion().String(), "CustomResourceDefinition", crd)
}
