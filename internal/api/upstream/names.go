// Package upstream has every name that we rely on and that controller-runtime and
// client-go do not promise: fields, functions in goroutine dumps, and log messages.
//
// Users upgrade those libraries before we do. So [Check] tries all the names once in
// a process, and other packages use them without a check of their own.
package upstream

// The functions by which a goroutine's stack shows what it is doing.
const (
	// InformerRuns is in the stack of an informer, and InformerWatches while that has a watch.
	InformerRuns    = "cache.(*Reflector).Run"
	InformerWatches = "cache.handleAnyWatch"
	// InformerNotifies is in the stack of the goroutine that calls one event handler.
	InformerNotifies = "cache.(*processorListener).run"
	// WaitsForCache is in the stack of whoever waits for informers to sync.
	WaitsForCache = "cache.WaitForCacheSync"
	// Requests is in the stack of a request to an API server, and ReadsWatch in that of the reader of a watch.
	Requests   = "rest.(*Request)."
	ReadsWatch = "watch.(*StreamWatcher)."
	// Each delaying queue of client-go's, and each priority queue, has one goroutine with these.
	DelaysKeys     = "workqueue.(*delayingType[...]).waitingLoop"
	DelaysPriority = "priorityqueue.(*priorityqueue[...]).handleWaitingItems"
	// The two event recorders are in these from an event's first attempt to its last.
	SendsEvent    = "events.(*eventBroadcasterImpl).attemptRecording"
	SendsOldEvent = "record.(*eventBroadcasterImpl).recordToSink"
)

// ListFailed begins the error that an informer reports for a list. [Check] leaves it out:
// without it, Settle takes some seconds longer to find an informer that cannot decode its objects.
const ListFailed = "failed to list "

// ControllerPackage is the path of the package that has controller-runtime's controller.
const ControllerPackage = "sigs.k8s.io/controller-runtime/pkg/internal/controller"

// What a controller logs at the beginning and the end of each reconcile, at ProgressLevel or as an error.
const (
	ProgressLevel = 5

	LogsBeginning = "Reconciling"
	LogsSuccess   = "Reconcile successful"
	LogsRequeue   = "Reconcile done, requeueing"
	LogsDelay     = LogsRequeue + " after " // and the delay
	LogsError     = "Reconciler error"
	// LogsID is the key of the reconcile's id.
	LogsID = "reconcileID"
)
