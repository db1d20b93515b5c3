package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const day = 24 * time.Hour

type toy struct{ client.Client }

// There is one worker.
var (
	attempts = map[string]int{}
	tried    = map[types.UID]time.Time{}
)

// Reconcile does what the ConfigMap's "habit" says, and puts the outcome into a Secret of the same name.
func (t toy) Reconcile(ctx context.Context, req ctrl.Request) (result ctrl.Result, err error) {
	var given corev1.ConfigMap
	if err := t.Get(ctx, req.NamespacedName, &given); err != nil {
		return result, client.IgnoreNotFound(err)
	}
	attempts[req.Name]++
	target := given.Data["target"]
	say := func(outcome any) error {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, Name: req.Name}}
		_, err := ctrl.CreateOrUpdate(context.WithoutCancel(ctx), t, secret, func() error { // the line of each outcome
			secret.Data = map[string][]byte{"outcome": fmt.Append(nil, outcome)}
			return nil
		})
		return err
	}
	switch given.Data["habit"] {
	case "sleeps":
		time.Sleep(2 * time.Second)
	case "sleeps for long":
		time.Sleep(10 * time.Minute)
	case "polls in a reconcile":
		began := time.Now()
		err = wait.PollUntilContextCancel(ctx, time.Second, true, func(context.Context) (bool, error) {
			return time.Since(began) > 20*time.Second, nil
		})
	case "polls for its pod":
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, Name: req.Name, Labels: given.Labels}}
		pod.Spec.Containers = []corev1.Container{{Name: "main", Image: "example.com/toy:1"}}
		err = errors.Join(ctrl.SetControllerReference(&given, pod, t.Scheme()), client.IgnoreAlreadyExists(t.Create(ctx, pod)))
		if err == nil {
			err = wait.PollUntilContextCancel(ctx, time.Second, true, func(context.Context) (bool, error) {
				return t.Get(ctx, req.NamespacedName, pod) == nil && pod.Status.Phase == corev1.PodRunning, nil
			})
		}
	case "sleeps in a goroutine":
		go func() { time.Sleep(2 * time.Second); _ = say("done") }()
		return result, nil
	case "debounces":
		time.AfterFunc(2*time.Second, func() { _ = say("done") })
		return result, nil
	case "computes in a goroutine":
		go func() {
			for began := time.Now(); time.Since(began) < 5*time.Millisecond; {
			}
			_ = say("done")
		}()
		return result, nil
	case "starts a loop":
		go func() {
			for {
				time.Sleep(time.Second)
			}
		}()
	case "fails at first":
		if attempts[req.Name] < 10 {
			err = errors.New("not yet")
		}
	case "sends nonsense":
		err = fmt.Errorf("creating: %w", t.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, Name: "?"}}))
	case "fails slowly":
		for range 5 {
			time.Sleep(100 * time.Millisecond)
		}
		err = apierrors.NewBadRequest("at last")
	case "exits after its first Secret":
		if t.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, Name: "certificate"}}) == nil {
			status, _ := strconv.Atoi(target)
			os.Exit(status)
		}
	case "exits after its first account":
		if say("begun") == nil && t.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, Name: "last"}}) == nil {
			os.Exit(0)
		}
	case "gives up":
		err = reconcile.TerminalError(errors.New("no use"))
	case "panics":
		given.Annotations["a"] = "b" // the line of the panic
	case "expires":
		if result.RequeueAfter = 30*day - time.Since(given.CreationTimestamp.Time); result.RequeueAfter > 0 {
			return result, nil
		}
		return ctrl.Result{}, t.Delete(ctx, &given)
	case "lingers":
		if given.DeletionTimestamp == nil {
			return result, nil
		}
		if result.RequeueAfter = time.Until(given.DeletionTimestamp.Add(day)); result.RequeueAfter > 0 {
			return result, nil
		}
		given.Finalizers = nil
		return ctrl.Result{}, t.Update(ctx, &given)
	case "requeues":
		return ctrl.Result{RequeueAfter: time.Hour}, say(attempts[req.Name])
	case "ticks":
		go func() {
			ticks := 0
			for range time.Tick(time.Hour) {
				ticks++
				_ = say(ticks)
			}
		}()
		return result, say(0)
	case "watches once":
		watcher, err := kubernetes.NewForConfigOrDie(ctrl.GetConfigOrDie()).CoreV1().Namespaces().Watch(ctx, metav1.ListOptions{TimeoutSeconds: ptr.To[int64](1)})
		if err != nil {
			return result, err
		}
		for range watcher.ResultChan() {
			continue
		}
	case "makes keys":
		moduli, primes := sets.New[string](), sets.New[string]()
		for range 6 {
			key, err := rsa.GenerateKey(rand.Reader, 1024)
			if err != nil || key.Validate() != nil || key.N.BitLen() != 1024 {
				return result, say("a key is no good")
			}
			moduli.Insert(key.N.String())
			primes.Insert(key.Primes[0].String(), key.Primes[1].String())
		}
		return result, say(fmt.Sprint(len(moduli), " keys, with shared primes: ", len(primes) < 12))
	case "stops its informer":
		running, stop := context.WithCancel(ctx)
		defer stop()
		factory := informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(ctrl.GetConfigOrDie()), 0)
		factory.Core().V1().Namespaces().Informer()
		factory.Start(running.Done())
		factory.WaitForCacheSync(running.Done())
	case "cannot decode":
		namespaces := kubernetes.NewForConfigOrDie(ctrl.GetConfigOrDie()).CoreV1().Namespaces()
		go toolscache.NewReflector(&toolscache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				_, err := namespaces.List(ctx, options)
				return nil, cmp.Or(err, errors.New("a duration has no unit"))
			},
			WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return nil, errors.ErrUnsupported },
		}, &corev1.Namespace{}, toolscache.NewStore(toolscache.MetaNamespaceKeyFunc), 0).RunWithContext(context.Background())
	case "tells the date":
		return result, say(time.Now().Format(time.RFC3339))
	case "reads":
		text, err := os.ReadFile(target)
		return result, say(outcome(string(text), err))
	case "calls":
		go func() { _ = say(outcome(call(target))) }()
		return result, nil
	case "looks up":
		addresses, err := net.LookupHost(target)
		if err != nil {
			return result, say(err)
		}
		return result, say(outcome(call("http://" + addresses[0])))
	case "completes":
		return result, say(outcome(net.LookupCNAME(target)))
	case "redials":
		began := time.Now()
		for range 20 {
			_, _ = net.Dial("tcp", target)
			time.Sleep(200 * time.Millisecond)
		}
		// A skip moves only the clock that time.Since goes by.
		return result, say(time.Since(began) > time.Since(began.Round(0))+100*time.Millisecond)
	case "waits for a connection":
		limited, cancel := context.WithTimeout(ctx, 2*time.Minute)
		defer cancel()
		_, _ = net.Dial("tcp", target)
		<-limited.Done()
		return result, say(limited.Err())
	case "waits for ever for a connection":
		_, _ = net.Dial("tcp", target)
		<-ctx.Done()
	case "repairs after many polls":
		go func() {
			for range 150 {
				time.Sleep(3 * time.Second)
			}
			_ = say("done")
		}()
	case "tries once an hour":
		if result.RequeueAfter = time.Until(tried[given.UID].Add(time.Hour)); result.RequeueAfter > 0 {
			return result, nil
		}
		tried[given.UID] = time.Now()
	case "runs":
		program, argument, _ := strings.Cut(target, "\n")
		text, err := exec.Command(program, argument).CombinedOutput()
		return result, say(outcome(string(text), err))
	case "dials":
		address, _ := net.ResolveTCPAddr("tcp", target)
		_, err := net.DialTCP("tcp", nil, address)
		return result, say(outcome("connected", err))
	}
	if err == nil {
		err = say("done")
	}
	return result, err
}

func outcome(text string, err error) any {
	if err != nil {
		return err
	}
	return text
}

func call(url string) (string, error) {
	resp, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}
