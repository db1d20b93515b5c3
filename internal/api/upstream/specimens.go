package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/locked"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// specimenLimit is how long the specimens may take to reach all the functions. They usually need a millisecond.
var specimenLimit = 30 * time.Second

var functions = []string{InformerRuns, InformerWatches, InformerNotifies, WaitsForCache, Requests, ReadsWatch, DelaysKeys, DelaysPriority, SendsEvent, SendsOldEvent}

// missingFunctions starts small informers, queues and recorders whose goroutines block in the functions, and returns the names that a
// goroutine dump then lacks.
func missingFunctions(names []string) []string {
	ctx, cancel := poll.Within(logr.NewContext(context.Background(), logr.Discard()), specimenLimit)
	defer cancel()
	startSpecimens(ctx)
	return awaitTexts(ctx, "the function %s", names, func() string {
		var dump strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&dump, 2) // a builder takes all
		return dump.String()
	})
}

func awaitTexts(ctx context.Context, format string, texts []string, read func() string) (missing []string) {
	texts = slices.Clone(texts)
	poll.UntilTrue(ctx, func() bool { // what is left in texts is the answer
		all := read()
		texts = slices.DeleteFunc(texts, func(text string) bool { return strings.Contains(all, text) })
		return len(texts) == 0
	})
	for _, text := range texts {
		missing = append(missing, fmt.Sprintf(format, text))
	}
	return missing
}

func startSpecimens(ctx context.Context) {
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "a"}}
	informer := toolscache.NewSharedInformer(toolscache.ToListWatcherWithWatchListSemantics(&toolscache.ListWatch{
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) { return &corev1.PodList{}, nil },
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			return watch.NewStreamWatcher(silence{ctx}, nil), nil
		},
	}, silence{}), &pod, 0)
	_, _ = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{}) // it has not stopped
	go informer.RunWithContext(ctx)
	go toolscache.WaitForCacheSync(ctx.Done(), func() bool { return false })
	context.AfterFunc(ctx, workqueue.NewTypedDelayingQueue[int]().ShutDown)
	context.AfterFunc(ctx, priorityqueue.New[int]("").ShutDown)

	// The recorders' requests hang in this transport, and reach no network.
	clients := kubernetes.NewForConfigOrDie(&rest.Config{Host: "127.0.0.1:1", Transport: kube.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})})
	old := record.NewBroadcaster(record.WithContext(ctx))
	old.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: clients.CoreV1().Events("")})
	old.NewRecorder(scheme.Scheme, corev1.EventSource{}).Event(&pod, corev1.EventTypeNormal, "Check", "")
	current := events.NewBroadcaster(&events.EventSinkImpl{Interface: clients.EventsV1()})
	_ = current.StartRecordingToSinkWithContext(ctx) // it has not been shut down
	context.AfterFunc(ctx, current.Shutdown)
	current.NewRecorder(scheme.Scheme, "check").Eventf(&pod, nil, corev1.EventTypeNormal, "Check", "Check", "")
}

// silence is a watch that has no event until its context ends.
type silence struct{ ctx context.Context }

func (silence) IsWatchListSemanticsUnSupported() bool { return true }
func (silence) Close()                                {}

func (s silence) Decode() (watch.EventType, runtime.Object, error) {
	<-s.ctx.Done()
	return "", nil, io.EOF
}

// CheckLog is [Check] for the controller's log messages. It is apart because it has to run a
// controller, which shows in controller-runtime's metrics, and only typed controllers need it.
var CheckLog = sync.OnceValue(func() error {
	ctx, cancel := poll.Within(context.Background(), specimenLimit)
	defer cancel()
	var lines locked.List[string]
	logger := funcr.New(func(_, line string) { lines.Add(line) }, funcr.Options{Verbosity: ProgressLevel})
	c, _ := newController(reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
		if req.Name == "fails" {
			return reconcile.Result{}, reconcile.TerminalError(errors.New("on purpose"))
		}
		return map[string]reconcile.Result{"waits": {RequeueAfter: time.Hour}}[req.Name], nil
	}))
	ControllerLogger.Of(c).Set(reflect.ValueOf(func(*reconcile.Request) logr.Logger { return logger }))
	_ = c.Watch(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error { // it has not started
		for _, name := range []string{"fails", "waits", "succeeds"} {
			queue.Add(reconcile.Request{NamespacedName: types.NamespacedName{Name: name}})
		}
		return nil
	}))
	go func() { _ = c.Start(ctx) }() // a failure shows as missing messages
	return refuse(awaitTexts(ctx, "the log message %q", []string{LogsBeginning, LogsSuccess, LogsDelay, LogsError, LogsID}, func() string {
		return strings.Join(lines.All(), "\n")
	}))
})
