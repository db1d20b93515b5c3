package snapshot

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/cache"
	"github.com/steadyenv/steadyenv/internal/crdstate"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/wire"
)

const serviceKey = "services/specs/default/kubernetes"

// ofThisRun has the keys that name this run's addresses, host or credentials.
// Each server writes its own.
var ofThisRun = []string{
	"masterleases/", "peerserverleases/", "leases/", "events/", "secrets/", "endpointslices/", "services/endpoints/",
	"configmaps/kube-system/extension-apiserver-authentication",
}

// Save stores the cluster's keys, if it is this plan's duty to. The cluster
// must hold the plan's CRDs and nothing of the user's besides.
func (p *Plan) Save(ctx context.Context, etcd *clientv3.Client, clients *kube.Clients, kubernetes string, crds []*crdstate.CRD) error {
	if p.unlock == nil {
		return nil
	}
	defer p.Close()
	omitted := slices.Clone(ofThisRun)
	for _, crd := range crds {
		for _, v := range crd.Spec.Versions {
			// The server registers these anew when it sees the CRD.
			omitted = append(omitted, crdstate.APIServiceKeys+v.Name+"."+crd.Spec.Group)
		}
	}
	all, err := etcd.Get(ctx, p.run.Prefix, clientv3.WithPrefix())
	if err != nil {
		return err
	}
	c := content{Kubernetes: kubernetes}
	for _, kv := range all.Kvs {
		key := strings.TrimPrefix(string(kv.Key), p.run.Prefix)
		if slices.ContainsFunc(omitted, func(o string) bool { return key == o || strings.HasSuffix(o, "/") && strings.HasPrefix(key, o) }) {
			continue
		}
		r := record{Key: key, Value: kv.Value}
		if name, isCRD := strings.CutPrefix(key, crdstate.Keys); isCRD {
			if r.Value, err = p.portableCRD(ctx, clients, name); err != nil {
				return fmt.Errorf("reading %s: %w", key, err)
			}
		}
		meta, err := wire.Meta(r.Value)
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
	head := p.head
	head.Kind, head.Summary = cache.Snapshot, fmt.Sprintf("Kubernetes %s, %d CRDs", kubernetes, len(crds))
	return p.store.Put(head, body.Bytes())
}

// portableCRD returns a CRD without this run's conversion address. The server
// stores CRDs as JSON, but reads protobuf too, several times faster.
func (p *Plan) portableCRD(ctx context.Context, clients *kube.Clients, name string) ([]byte, error) {
	if p.Has(name) {
		if i := slices.IndexFunc(p.content.Records, func(r record) bool { return r.Key == crdstate.Keys+name }); i >= 0 {
			return p.content.Records[i].Value, nil
		}
	}
	crd, err := clients.CRDs.CustomResourceDefinitions().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	crd.ResourceVersion = ""
	return encodeCRD(crd, p.run, placeholder)
}

// encodeCRD moves the CRD's conversion from one run's address to another's.
func encodeCRD(crd *crdstate.CRD, from, to Run) ([]byte, error) {
	if from.converts(crd) {
		config := crd.Spec.Conversion.Webhook.ClientConfig
		config.URL, config.CABundle = &to.ConversionURL, to.ConversionCA
	}
	return wire.Protobuf(crdstate.GVR.GroupVersion().String(), "CustomResourceDefinition", crd)
}
