package upstream

import (
	"context"
	"fmt"
	"reflect"
	"runtime/debug"
	"strings"
	"sync"

	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// knownToWork names the versions that the names have been tried on.
const knownToWork = "controller-runtime v0.23 to v0.25, with client-go v0.35 to v0.37"

// Check returns an error that names each field and function that the linked libraries no longer have.
var Check = sync.OnceValue(func() error { return refuse(append(missingFields(), missingFunctions(functions)...)) })

func refuse(missing []string) error {
	if len(missing) == 0 {
		return nil
	}
	var linked []string
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == "sigs.k8s.io/controller-runtime" || module.Path == "k8s.io/client-go" {
				linked = append(linked, " "+module.Path+" "+module.Version)
			}
		}
	}
	return fmt.Errorf("steadyenv relies on names that your libraries%s do not have: %s. Upgrade steadyenv, or use %s",
		strings.Join(linked, " and"), strings.Join(missing, ", "), knownToWork)
}

// field is a [Field] or an [AnyField].
type field interface{ isIn(structPointer any) bool }

func (f Field[T]) isIn(structPointer any) bool { return f.Of(structPointer) != nil }
func (f AnyField) isIn(structPointer any) bool { return f.Of(structPointer).IsValid() }

func lacks(structPointer any, fields ...field) (missing []string) {
	for _, f := range fields {
		if !f.isIn(structPointer) {
			missing = append(missing, fmt.Sprintf("the field %s of %T", f, structPointer))
		}
	}
	return missing
}

func missingFields() (missing []string) {
	has := func(structPointer any, fields ...field) bool {
		lacking := lacks(structPointer, fields...)
		missing = append(missing, lacking...)
		return len(lacking) == 0
	}
	c, _ := newController(reconcile.Func(nil)) // it has all that it needs
	has(c, ControllerName, ControllerRecovers, ControllerWarmup, ControllerDo, ControllerNewQueue, ControllerLogger)
	if _, warms := c.(interface{ Warmup(context.Context) error }); !warms || reflect.TypeOf(c).Elem().PkgPath() != ControllerPackage {
		missing = append(missing, "a controller in "+ControllerPackage+" with the method Warmup")
	}

	queue := priorityqueue.New[reconcile.Request]("")
	defer queue.ShutDown()
	if has(queue, QueueLock, QueueItems, QueueOffers, QueueWaiters, QueueMoves) {
		has(reflect.New(QueueItems.Of(queue).Type().Elem().Elem()).Interface(), ItemReadyAt)
	}
	var informer handlerCatcher
	_ = (&source.Informer{Informer: &informer, Handler: handler.Funcs{}}).Start(context.Background(), queue) // it only adds its handler
	has(informer.handler, HandlerQueue, HandlerContext)

	has(&webhook.DefaultServer{}, WebhookStarted, WebhookMux, WebhookLock, WebhookHandlers)

	etcd, plane := &envtest.Etcd{}, &envtest.ControlPlane{}
	if has(&envtest.APIServer{}, ServerProcess) && has(etcd, ServerProcess) {
		has(ServerProcess.Make(etcd), ProcessCommand, ProcessStopTimeout, ProcessDone, ProcessLock, ProcessExited, ProcessReady)
	}
	if has(plane, PlaneConfig, PlaneKubectl) {
		has(PlaneKubectl.Make(plane), KubectlPath, KubectlOptions)
	}
	return missing
}

func newController(do reconcile.Reconciler) (controller.Controller, error) {
	return controller.NewUnmanaged("steadyenv-check", controller.Options{Reconciler: do, SkipNameValidation: ptr.To(true)})
}

// handlerCatcher is an informer that only keeps the handler that it is given.
type handlerCatcher struct {
	cache.Informer
	handler toolscache.ResourceEventHandler
}

func (c *handlerCatcher) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, _ toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	c.handler = h
	return nil, nil
}
