package upstream

import (
	"context"
	"net/http"
	"os/exec"
	"reflect"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Field names a field of type T that has no accessor.
type Field[T any] string

// Of returns the field's address in a struct, or nil if that has none of this name and type.
func (f Field[T]) Of(structPointer any) *T {
	value := AnyField(f).Of(structPointer)
	if !value.IsValid() {
		return nil
	}
	address, _ := value.Addr().Interface().(*T)
	return address
}

// AnyField names a field whose type is generic or not exported.
type AnyField string

// Of returns the field of a struct as a value that can be set. It is invalid if there is no such struct or field.
func (f AnyField) Of(structPointer any) reflect.Value {
	pointer := reflect.ValueOf(structPointer)
	if pointer.Kind() != reflect.Pointer || pointer.Elem().Kind() != reflect.Struct {
		return reflect.Value{}
	}
	value := pointer.Elem().FieldByName(string(f))
	if !value.IsValid() {
		return value
	}
	return reflect.NewAt(value.Type(), value.Addr().UnsafePointer()).Elem()
}

// Make sets a field that is a pointer to a new zero value, and returns that.
func (f AnyField) Make(structPointer any) any {
	value := f.Of(structPointer)
	value.Set(reflect.New(value.Type().Elem()))
	return value.Interface()
}

// The fields of controller-runtime's controller, which gives no sign that it has synced or is idle.
const (
	ControllerName     Field[string]               = "Name"
	ControllerRecovers Field[*bool]                = "RecoverPanic"
	ControllerWarmup   Field[*bool]                = "EnableWarmup"
	ControllerDo       Field[reconcile.Reconciler] = "Do"
	ControllerNewQueue AnyField                    = "NewQueue"
	ControllerLogger   AnyField                    = "LogConstructor"
)

// The fields of the handler through which a source feeds a controller. They tell which event has caused which reconcile.
const (
	HandlerQueue   AnyField               = "queue"
	HandlerContext Field[context.Context] = "ctx"
)

// The fields of the priority queue and its items, which show delayed keys and waiting workers.
const (
	QueueLock    Field[sync.Mutex] = "lock"
	QueueItems   AnyField          = "items"
	QueueOffers  AnyField          = "get"
	QueueWaiters Field[int64]      = "waiters"
	QueueMoves   Field[uint64]     = "addedCounter" // it grows when a key is added, and when its delay ends
	ItemReadyAt  Field[*time.Time] = "ReadyAt"
)

// The fields of the webhook server, so that Setup can get a real one whose handlers we serve.
const (
	WebhookStarted  Field[bool]                    = "started"
	WebhookMux      Field[*http.ServeMux]          = "webhookMux"
	WebhookLock     Field[sync.Mutex]              = "mu"
	WebhookHandlers Field[map[string]http.Handler] = "webhooks"
)

// The fields of envtest's servers and control plane, so that the handles in an Env act on our servers.
const (
	ServerProcess      AnyField             = "processState"
	ProcessCommand     Field[*exec.Cmd]     = "Cmd"
	ProcessStopTimeout Field[time.Duration] = "StopTimeout"
	ProcessDone        Field[chan struct{}] = "waitDone"
	ProcessLock        Field[sync.Mutex]    = "errMu"
	ProcessExited      Field[bool]          = "exited"
	ProcessReady       Field[bool]          = "ready"
	PlaneConfig        Field[*rest.Config]  = "defaultUserCfg"
	PlaneKubectl       AnyField             = "defaultUserKubectl"
	KubectlPath        Field[string]        = "Path"
	KubectlOptions     Field[[]string]      = "Opts"
)

// The fields of testing.T, which has the output that go test holds back until a test ends. [Check] leaves them
// out, so that this package does not link package testing. Without them STEADYENV_HOLD shows only the diagnostics.
const (
	TestLock   Field[sync.RWMutex] = "mu"
	TestOutput Field[[]byte]       = "output"
)
