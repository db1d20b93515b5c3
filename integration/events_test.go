package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
)

// dialect is how an informer talks.
type dialect struct {
	contentType string
	plainLists  bool
}

var (
	protobuf = dialect{contentType: runtime.ContentTypeProtobuf}
	dialects = []dialect{protobuf, {contentType: runtime.ContentTypeJSON}, {runtime.ContentTypeProtobuf, true}, {runtime.ContentTypeJSON, true}}
)

type lister struct {
	*toolscache.ListWatch
	plain bool
}

func (l lister) IsWatchListSemanticsUnSupported() bool { return l.plain }

// mirror is an informer of the ConfigMaps in the default namespace.
type mirror struct {
	informer  toolscache.SharedIndexInformer
	failures  transcript
	fullReads atomic.Int32
}

func startMirror(t *testing.T, cfg *rest.Config, d dialect) *mirror {
	cfg.ContentType, cfg.AcceptContentTypes = d.contentType, d.contentType
	api, m := clientset(t, cfg).CoreV1().ConfigMaps("default"), &mirror{}
	m.informer = toolscache.NewSharedIndexInformer(lister{&toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			m.fullReads.Add(1)
			return api.List(ctx, o)
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			w, err := api.Watch(ctx, o)
			if err == nil && o.SendInitialEvents != nil {
				m.fullReads.Add(1)
			}
			return w, err
		},
	}, d.plainLists}, &corev1.ConfigMap{}, 0, nil)
	g := NewWithT(t)
	g.Expect(m.informer.SetWatchErrorHandler(func(_ *toolscache.Reflector, err error) { m.failures.add(err.Error()) })).To(Succeed())
	framework.Go(t, m.informer.RunWithContext)
	g.Eventually(m.informer.HasSynced).Should(BeTrue())
	m.fullReads.Store(1) // an older server refuses the streaming list first
	return m
}

// state returns each object's resource version.
func (m *mirror) state() map[string]string {
	state := map[string]string{}
	for _, obj := range m.informer.GetStore().List() {
		state[obj.(client.Object).GetName()] = obj.(client.Object).GetResourceVersion()
	}
	return state
}

func TestHeldEventsKeepTheirOrder(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	for i, d := range dialects[:2] {
		proxy := framework.Proxy(t, c.RESTConfig())
		cfg := proxy.RESTConfig()
		cfg.ContentType, cfg.AcceptContentTypes = d.contentType, d.contentType
		core, namespace := clientset(t, cfg).CoreV1(), framework.Namespace(t, c)
		configMaps, secrets := must(core.ConfigMaps(namespace).Watch(ctx, metav1.ListOptions{})), must(core.Secrets(namespace).Watch(ctx, metav1.ListOptions{}))
		next := func(w watch.Interface) (e watch.Event) {
			g.Eventually(w.ResultChan()).Should(Receive(&e))
			return e
		}
		hold := framework.Inject(t, proxy, fault.HoldEvents{Match: fault.Match{Resource: "configmaps", Name: "n1"}})
		for n := range 20 {
			framework.Create(t, c, &corev1.ConfigMap{ObjectMeta: named(namespace, fmt.Sprint("n", n))})
		}
		g.Expect(hold.WaitHit(ctx)).To(Succeed())
		framework.Create(t, c, &corev1.Secret{ObjectMeta: named(namespace, "flows")})
		g.Expect(next(secrets).Object).To(HaveField("Name", "flows"))
		g.Expect(next(configMaps).Object).To(HaveField("Name", "n0"))
		// The Secret's event may have overtaken those of the ConfigMaps. Once the last of
		// these has reached the proxy, any that it has let through is on its way.
		last := framework.Inject(t, proxy, fault.HoldEvents{Match: fault.Match{Resource: "configmaps", Name: "last"}})
		framework.Create(t, c, &corev1.ConfigMap{ObjectMeta: named(namespace, "last")})
		g.Expect(last.WaitHit(ctx)).To(Succeed())
		g.Consistently(configMaps.ResultChan()).ShouldNot(Receive(), "dialect %d", i)

		g.Expect(hold.Remove(ctx)).To(Succeed())
		for n := 1; n < 20; n++ {
			g.Expect(next(configMaps).Object).To(HaveField("Name", fmt.Sprint("n", n)))
		}
		framework.Inject(t, proxy, fault.ExpireWatch{Match: fault.Match{Resource: "configmaps"}})
		g.Expect(next(configMaps)).To(And(HaveField("Type", watch.Error), HaveField("Object.Code", BeEquivalentTo(410))))
		secrets.Stop()
	}
}

func TestHoldCoversARelist(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	for i, d := range dialects[1:3] {
		proxy := framework.Proxy(t, c.RESTConfig())
		m, name := startMirror(t, proxy.RESTConfig(), d), fmt.Sprint("held", i)
		hold := framework.Inject(t, proxy, fault.HoldEvents{Match: fault.Match{Resource: "configmaps"}})
		framework.Create(t, c, configMap(name))
		g.Expect(hold.WaitHit(ctx)).To(Succeed())
		framework.Inject(t, proxy, fault.ExpireWatch{})
		g.Eventually(hold.Hits).Should(BeNumerically(">", 1), "the relist is held too")
		g.Expect(m.state()).NotTo(HaveKey(name))
		g.Expect(hold.Remove(ctx)).To(Succeed())
		g.Eventually(m.state).Should(HaveKey(name))
	}
}

func TestInformerEndsEqualToTheServer(t *testing.T) {
	_, ctx, c := borrow(t, plainPool)
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			g, random := NewWithT(t), rand.New(rand.NewPCG(seed, 0))
			proxy := framework.Proxy(t, c.RESTConfig())
			m := startMirror(t, proxy.RESTConfig(), dialects[seed%4])
			var backwards transcript
			var newest sync.Map
			note := func(obj any) {
				o := obj.(client.Object)
				version := must(strconv.Atoi(o.GetResourceVersion()))
				if last, ok := newest.Swap(o.GetName(), version); ok && last.(int) > version {
					backwards.add(o.GetName())
				}
			}
			must(m.informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: note, UpdateFunc: func(_, obj any) { note(obj) }}))

			var active []*fault.Injection
			for step := range 150 {
				obj := configMap(fmt.Sprint("n", random.IntN(8)))
				obj.Data = map[string]string{"step": fmt.Sprint(seed, step)}
				faults := []fault.Fault{
					fault.HoldEvents{}, fault.HoldEvents{Match: fault.Match{Name: obj.Name}}, fault.Skew{Seed: random.Int64(), Max: 20 * time.Millisecond},
					fault.Partition{}, fault.Partition{BlackHole: true},
				}
				switch action := random.IntN(10); {
				case step == 75 && seed >= 4:
					active = append(active, must(proxy.Inject(fault.ExpireWatch{})))
				case action == 0:
					active = append(active, must(proxy.Inject(faults[random.IntN(len(faults))])))
				case action < 3 && len(active) > 0:
					i := random.IntN(len(active))
					g.Expect(active[i].Remove(ctx)).To(Succeed())
					active = append(active[:i], active[i+1:]...)
				case action < 5:
					g.Expect(client.IgnoreNotFound(c.Client().Delete(ctx, obj))).To(Succeed())
				case c.Client().Update(ctx, obj) != nil:
					g.Expect(c.Client().Create(ctx, obj)).To(Succeed())
				}
			}
			for _, injection := range active {
				g.Expect(injection.Remove(ctx)).To(Succeed())
			}
			var list corev1.ConfigMapList
			g.Expect(c.Client().List(ctx, &list, client.InNamespace("default"))).To(Succeed())
			want := map[string]string{}
			for _, obj := range list.Items {
				want[obj.Name] = obj.ResourceVersion
			}
			g.Eventually(m.state).Should(Equal(want))
			g.Expect(backwards.all()).To(BeEmpty())
		})
	}
}
