package auditing

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/operator"
)

// trait is a bug or a habit of the operator, which is correct without any.
type trait string

const (
	panicsAlways          trait = "panics on the sample"
	rewritesForEver       trait = "rewrites a child for ever"
	assumesExpose         trait = "takes an optional field for granted"
	lengthensNames        trait = "makes a name that is too long"
	usesMapOrder          trait = "has variables in a map's order"
	reissuesPassword      trait = "reissues a Secret at each start"
	stampsCondition       trait = "stamps a condition"
	mergesSettings        trait = "never removes a key"
	keepsService          trait = "leaves a child when its switch is turned off"
	keepsLicence          trait = "leaves a Secret with a fixed value when its switch is turned off"
	neverUpdates          trait = "never updates a child"
	ignoresChildren       trait = "does not watch a child"
	ignoresLogin          trait = "does not watch a Secret that it reads"
	parsesOldValue        trait = "parses a child's old value"
	needsLoginToLeave     trait = "needs a deleted Secret to finalize"
	leaksRole             trait = "leaks a cluster-scoped child"
	remembersNames        trait = "remembers a deleted object by its name"
	sharesRole            trait = "names a cluster-scoped child without the namespace"
	staysFailed           trait = "never leaves a failed phase"
	staysShut             trait = "takes its own condition for the spec"
	observesOnce          trait = "sets observedGeneration once"
	takesOneForAll        trait = "takes one child as a sign of the others"
	labelsPodsByRelease   trait = "has another pod label"
	exitsWhenLarge        trait = "exits for a size of 3"
	lacksPermission       trait = "is denied a request for a size of 3"
	remembersPassword     trait = "gives a stall the password of its deleted namesake"
	namesService          trait = "names its Service even if there is none"
	selectsBySettings     trait = "puts the settings into its Service's selector"
	claimsReadiness       trait = "is ready as soon as its Deployment exists"
	countsTillsOnce       trait = "never lowers its count of ready pods"
	dropsLabels           trait = "passes no labels on to its Service"
	keepsChecksum         trait = "never updates a checksum in an annotation"
	trustsAnyChild        trait = "never takes back Ready=False if it finds its ConfigMap right"
	redrawsPassword       trait = "draws a new password for each generation"
	ignoresFailure        trait = "takes a Job that has ended for one that has succeeded"
	stopsForGood          trait = "scales down for a size of 3, and never up again"
	boundsBudgetTwice     trait = "gives its budget a discount as a second bound"
	misreadsDiscount      trait = "fails for any discount"
	ignoresBudget         trait = "does not watch the budget that only a size of 3 gets"
	awaitsInspection      trait = "does nothing until a pod without an owner has succeeded"
	keepsOldTills         trait = "makes another Deployment for each size, labels its pods, and deletes none"
	neverReady            trait = "says that it is not ready"
	leavesReplicas        trait = "sets the replicas only for a size of 3"
	mournsDeletion        trait = "reports an error, and does not try again, when a stall has gone"
	runsLatestWhenLarge   trait = "uses the tag latest for a size of 3, and leaves the pull policy to the server"
	mislabelsTwoChildren  trait = "gives two children a label that is too long, for a size of 9"
	stopsAtMissingSecret  trait = "stops halfway, without a word, if the storage is not 1Gi and no Secret is named like it"
	rendersPassword       trait = "keeps a file with the password and the spec in its Secret"
	staysPending          trait = "has the phase Pending"
	claimsWhenLarge       trait = "claims cold storage for a size of 3"
	signsInAtStart        trait = "writes a ConfigMap of its own at each start"
	losesEvents           trait = "may not write events"
	needsTwoPermissions   trait = "fails unless it may list the nodes and the volumes"
	asksForRange          trait = "has a Service refused in order to learn the range of addresses"
	stampsAtStart         trait = "stamps its ConfigMap with an annotation at each start"
	sharesBanner          trait = "makes one ConfigMap for all stalls, which the first one owns"
	watchesOnlyItsOwn     trait = "hears only of the objects that a stall owns"
	parsesStorage         trait = "takes the form of the storage for granted"
	dropsBadStorage       trait = "makes no Service, without a word, if the storage is no quantity"
	looksAtNodes          trait = "may not list the nodes at its start, and does without"
	mishandlesExtras      trait = "panics for one extra, fails for another, and reads a third only at first"
	takesErrorForAbsence  trait = "draws a new password if it cannot read the old one"
	growsClaimsOnce       trait = "grows only the claims that exist when the size changes"
	selectsPodsBySettings trait = "puts the settings into the selectors of its Service and its Deployment"
	dropsTolerations      trait = "passes on the node selector, and not the tolerations"
	forgetsShelves        trait = "never updates two numbered ConfigMaps, whose keys are numbered too"
	cannotStart           trait = "exits at its start"
	failsAlways           trait = "fails for every stall"
	doesNothing           trait = "writes nothing"
	keepsTargetPort       trait = "leaves its Service's target port as it is for a size of 2"
	misnamesTarget        trait = "names a StatefulSet in its autoscaler"
	fightsAutoscaler      trait = "sets the replicas beside its autoscaler"
	routesToNothing       trait = "makes an Ingress for a size of 3, to a Service that it does not make"
	selectsAllTills       trait = "has its Service select the pods of every stall"
	countsAllTills        trait = "counts the ready pods of all namespaces"
	budgetsBySettings     trait = "puts a setting into the selector of its disruption budget"
	neverAgrees           trait = "updates its ConfigMap in vain for a size of 3, and asks to go on"
	staysDegraded         trait = "never takes back the condition that quotes a missing login"
	createsAgain          trait = "fails for any storage but 1Gi, since it creates a ConfigMap of that name in each reconcile"
	setsTargetPortOnce    trait = "never updates its Service's target port"
	neverDecides          trait = "leaves its condition Ready unknown"
	leavesOldSigns        trait = "names a ConfigMap after its size, and deletes none"
	notesExposureOnce     trait = "sets the condition Exposed only once"

	readsLiveWhenLarge trait = "reads its password past the cache for a size of 3"
	awaitsEndpoints    trait = "polls within its reconcile, once a pod is ready, until its Service has an address"
	needsNeighbour     trait = "fails without the Deployment and the Service that its settings name"
	numbersPorts       trait = "has its pods listen on a port that depends on the size"
	autoscales         trait = "makes an autoscaler for a size of 3"
	patchesFinalizer   trait = "adds its finalizer with a patch"
	beatsAndPolls      trait = "polls, and records when it did"
	recordsChanges     trait = "records when a child has changed, and from what"
	refusesToShrink    trait = "refuses to shrink, with an event"
	waitsForPods       trait = "changes nothing while pods are not ready"
	hasDefaulter       trait = "has a webhook that fills in the optional field"
	hasValidator       trait = "has a webhook that may refuse a change"
	checksPassword     trait = "fails if its generated password has been overwritten"
	keepsToken         trait = "leaves a generated Secret when its switch is turned off"
	leavesPod          trait = "leaves a running pod as it is"
	steersRollouts     trait = "keeps revisions, and rolls out one pod after another"
	waitsForTill       trait = "changes nothing until the application answers, and says that it is not ready"
	tellsReadiness     trait = "is ready when its Deployment is"
	signsOff           trait = "dials its pod, and needs that to finalize"
	callsOutside       trait = "needs an outside service"
	runsNoPods         trait = "makes no Deployment"
	refusesLarge       trait = "fails for the largest size"
	callsWhenLarge     trait = "needs an outside service for a size of 3"
	notesTrouble       trait = "keeps its last error in the status"
	notesProcess       trait = "records which process has looked last"
	remakesService     trait = "replaces its Service after an error"
	completes          trait = "says that its work is over"
	asksTooMuch        trait = "asks for a node that does not exist for the largest size"
	keepsRevisions     trait = "keeps a ConfigMap for each generation"
	keepsLedger        trait = "makes a generated Secret that outlives the stall"
	renewsCertificate  trait = "writes a Secret of its own at its start, and again at each reconcile"
	failsInTheEnd      trait = "fails once it has looked at a stall twenty times"
	runsProgram        trait = "needs a program from its image for a size of 3"
	restsOnceOpen      trait = "does nothing for a generation that it has seen through"
	readsSettings      trait = "gives its pods the ConfigMap as variables, and the settings in no other way"
	hashesSettings     trait = "notes the settings in its pod template"
	passesLabelsOn     trait = "labels its pods by their instance, and then with the stall's labels"
	tripsOverCarts     trait = "fails while there is a cart"
	ownsPitch          trait = "makes a ConfigMap that only one stall of a namespace can own"
	sweepsBySettings   trait = "gives its Job the ConfigMap as variables"
	reportsToOffice    trait = "makes a ConfigMap in a namespace of its choice"
	sharesScripts      trait = "makes one ConfigMap for all stalls"
	bindsOnce          trait = "leaves a role binding's fixed field as it is"
	protectsItself     trait = "refuses a deletion, with an event"
	dialsTills         trait = "fails to reach each pod that has an address"
	runsJob            trait = "runs a Job first, and says how that has ended"
	keepsBudget        trait = "makes a disruption budget for a size of 3"
	readsEndpoints     trait = "fails for a size of 3 until its Service has an address"
	countsUp           trait = "updates its ConfigMap sixty times for a size of 3"
	needsPriority      trait = "names a PriorityClass that does not exist for the largest size, and makes its Service once a pod runs"
	releasesService    trait = "takes its owner reference off a Service that is turned off"
	notesCurrency      trait = "notes in an annotation which currency the stall was opened with"
	readsLive          trait = "reads its password past the cache"
	growsClaims        trait = "runs a StatefulSet, and keeps its claims as large as the spec says"
	labelsByVersion    trait = "labels its Service with the stall's resource version"
	waitsForMarket     trait = "makes nothing for a stall with settings, and looks again later"
	needsCertificate   trait = "asks cert-manager for a certificate, and fails until that is there"
	mountsByName       trait = "mounts the volume that the settings name, which only an exposed stall has"
	failsForSettings   trait = "makes only the role for a stall with settings, and then fails"
	keepsOpener        trait = "keeps the name beside its password when the settings no longer have one"
	updatesInTurn      trait = "updates the second of two signs once the application answers, and says that it is not ready"
	buriesSize         trait = "has the size at the end of a long script, which it never updates"
	keepsHashedCopies  trait = "keeps a ConfigMap for each size, with a hash in its name"
	fillsInSpec        trait = "writes a random text into the spec, which must then stay"
	changesSlowly      trait = "takes a second for each change"
	claimsColdStorage  trait = "claims a volume of a class that does not exist, and fails until it has one"
	needsStorageClass  trait = "makes nothing while there is no storage class"
	onlyWaits          trait = "makes nothing, and says that it waits"
	stopsHalfway       trait = "updates the first of two numbered signs, then waits for the application, and says that it is not ready"
)

const finalizer = "market.example.com/role"

// keeper makes a ConfigMap, a Secret, a Deployment, a Service and a ClusterRole for each stall.
type keeper struct {
	client.Client
	reader client.Reader
	events events.EventRecorder
	has    func(trait) bool
	seen   sets.Set[string]
	// stranger has no permissions, exit ends the manager, and drawn is new in each process.
	stranger client.Client
	exit     chan error
	drawn    string
}

func keeperWith(traits ...trait) operator.Config {
	return operator.Config{Setup: func(ctx context.Context, mgr ctrl.Manager) error {
		k := &keeper{mgr.GetClient(), mgr.GetAPIReader(), mgr.GetEventRecorder("keeper"), sets.New(traits...).Has, sets.New[string](), nil, make(chan error, 1), rand.Text()}
		stranger := rest.CopyConfig(mgr.GetConfig())
		stranger.Impersonate.UserName = "stranger"
		var err error
		if k.stranger, err = client.New(stranger, client.Options{Mapper: mgr.GetRESTMapper()}); err != nil {
			return err
		}
		if k.has(signsInAtStart) {
			register := corev1apply.ConfigMap("register", "kube-public").WithData(map[string]string{"keeper": k.drawn})
			err = k.Apply(ctx, register, client.FieldOwner("keeper"))
		}
		if k.has(renewsCertificate) {
			err = k.renewCertificate(ctx)
		}
		if k.has(looksAtNodes) {
			_ = k.stranger.List(ctx, &corev1.NodeList{})
		}
		if k.has(exitsWhenLarge) {
			err = mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
				select {
				case err := <-k.exit:
					return err
				case <-ctx.Done():
					return nil
				}
			}))
		}
		everyStall := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) (requests []ctrl.Request) {
			var stalls StallList
			if !k.has(watchesOnlyItsOwn) {
				_ = k.List(ctx, &stalls)
			}
			for _, s := range stalls.Items {
				requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&s)})
			}
			return requests
		})
		b := ctrl.NewControllerManagedBy(mgr).For(&Stall{}).Owns(&appsv1.Deployment{}).Owns(&corev1.Service{}).Owns(&corev1.Secret{}).Watches(&rbacv1.ClusterRole{}, everyStall)
		if !k.has(ignoresChildren) {
			b = b.Owns(&corev1.ConfigMap{})
		}
		if k.has(runsJob) {
			b = b.Owns(&batchv1.Job{})
		}
		if k.has(keepsBudget) && !k.has(ignoresBudget) {
			b = b.Owns(&policyv1.PodDisruptionBudget{})
		}
		if k.has(autoscales) {
			b = b.Owns(&autoscalingv2.HorizontalPodAutoscaler{})
		}
		if k.has(routesToNothing) {
			b = b.Owns(&networkingv1.Ingress{})
		}
		if k.has(steersRollouts) || k.has(growsClaims) {
			b = b.Owns(&appsv1.StatefulSet{})
		}
		if k.has(claimsColdStorage) || k.has(claimsWhenLarge) {
			b = b.Owns(&corev1.PersistentVolumeClaim{})
		}
		if !k.has(ignoresLogin) {
			b = b.Watches(&corev1.Secret{}, everyStall)
		}
		if k.has(hasDefaulter) {
			err = ctrl.NewWebhookManagedBy(mgr, &Stall{}).WithDefaulter(k).Complete()
		}
		if k.has(hasValidator) {
			mgr.GetWebhookServer().Register("/validate-market-example-com-v1-stall", http.NotFoundHandler())
		}
		return errors.Join(err, b.Complete(reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
			if k.has(mournsDeletion) && k.Get(ctx, request.NamespacedName, &Stall{}) != nil {
				return ctrl.Result{}, reconcile.TerminalError(errors.New("the stall is no more"))
			}
			return reconcile.AsReconciler(k.Client, k).Reconcile(ctx, request)
		})))
	}}
}

func (k *keeper) Default(_ context.Context, s *Stall) error {
	if s.Spec.Expose == nil {
		s.Spec.Expose = &Expose{}
	}
	return nil
}

func (k *keeper) Reconcile(ctx context.Context, s *Stall) (result ctrl.Result, err error) {
	if k.has(panicsAlways) {
		panic("no stall will do")
	}
	if k.has(doesNothing) || s.Spec.Paused && s.DeletionTimestamp == nil {
		return result, nil
	}
	if err := k.stumble(ctx, s); err != nil {
		return result, err
	}
	if k.has(callsOutside) || k.has(callsWhenLarge) && s.Spec.Size == 3 {
		return result, errors.New("dial tcp: lookup ledger: no such host")
	}
	if classes := new(storagev1.StorageClassList); k.has(needsStorageClass) && (k.reader.List(ctx, classes) != nil || len(classes.Items) == 0) {
		return result, k.report(ctx, s, "Waiting")
	}
	if k.has(awaitsInspection) && s.Status.Phase != "Open" && !k.hasPassedInspection(ctx, s) {
		return ctrl.Result{RequeueAfter: time.Hour}, k.report(ctx, s, "Waiting")
	}
	if k.has(onlyWaits) || k.has(waitsForMarket) && len(s.Spec.Settings) > 0 {
		return ctrl.Result{RequeueAfter: time.Hour}, k.report(ctx, s, "Waiting")
	}
	if k.has(beatsAndPolls) {
		result.RequeueAfter = time.Hour
	}
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace + ":" + s.Name}}
	if k.has(sharesRole) {
		role.Name = s.Name
	}
	login := &corev1.Secret{}
	err = k.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: s.Spec.Login}, login)
	if k.has(signsOff) {
		var pods corev1.PodList
		if _ = k.List(ctx, &pods); len(pods.Items) > 0 && pods.Items[0].Status.PodIP != "" {
			return result, fmt.Errorf("dial tcp %s:80: connection refused", pods.Items[0].Status.PodIP)
		} else if s.DeletionTimestamp != nil {
			return result, errors.New("the till is not open")
		}
	}
	if s.DeletionTimestamp != nil && (err == nil || !k.has(needsLoginToLeave)) {
		return result, k.finalize(ctx, s, role)
	}
	if err != nil && k.has(staysDegraded) {
		meta.SetStatusCondition(&s.Status.Conditions, metav1.Condition{Type: "Degraded", Status: metav1.ConditionTrue, Reason: "Login", Message: err.Error()})
		return result, cmp.Or(k.Status().Update(ctx, s), err)
	} else if err != nil {
		return result, err
	}
	if before := client.MergeFrom(copied(s)); controllerutil.AddFinalizer(s, finalizer) {
		if k.has(patchesFinalizer) {
			return result, k.Patch(ctx, s, before)
		}
		if k.has(fillsInSpec) {
			s.Spec.Storage = k.drawn
		}
		return result, k.Update(ctx, s)
	}
	if k.has(staysFailed) && (s.Spec.Size == 9 || s.Status.Phase == "Failed") {
		return result, k.report(ctx, s, "Failed")
	}
	if k.has(restsOnceOpen) && s.Status.ObservedGeneration == s.Generation {
		return result, nil
	}
	if k.has(staysShut) && meta.IsStatusConditionTrue(s.Status.Conditions, "Shut") {
		s.Spec.Expose = nil
	}
	if k.has(takesOneForAll) && k.reader.Get(ctx, client.ObjectKeyFromObject(role), role) == nil && s.Status.Phase == "" {
		return result, nil
	}
	if _, err := ctrl.CreateOrUpdate(ctx, k.Client, role, func() error { return nil }); err != nil {
		return result, err
	}
	if k.has(stopsAtMissingSecret) && s.Spec.Storage != "1Gi" && k.reader.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: s.Spec.Storage}, login) != nil {
		return result, k.report(ctx, s, "Open")
	}
	if k.has(failsForSettings) && len(s.Spec.Settings) > 0 {
		return result, errors.New("no market has those settings")
	}
	if k.has(trustsAnyChild) && meta.IsStatusConditionFalse(s.Status.Conditions, "Ready") && k.reader.Get(ctx, client.ObjectKeyFromObject(s), &corev1.ConfigMap{}) == nil &&
		s.Status.Phase == "Open" && s.Status.ObservedGeneration == s.Generation {
		return result, nil
	}
	err = errors.Join(k.settings(ctx, s, login), k.password(ctx, s), k.deployment(ctx, s), k.service(ctx, s), k.token(ctx, s), k.pod(ctx, s), k.rollout(ctx, s),
		k.store(ctx, s), k.extras(ctx, s))
	switch {
	case err != nil:
		return result, errors.Join(err, k.meet(ctx, s, err))
	case k.has(dialsTills):
		return result, errors.Join(k.dialTills(ctx), k.report(ctx, s, "Open"))
	case k.has(readsEndpoints) && s.Spec.Size == 3:
		return result, k.findAddress(ctx)
	case k.has(awaitsEndpoints):
		if d := new(appsv1.Deployment); k.Get(ctx, client.ObjectKeyFromObject(s), d) != nil || d.Status.ReadyReplicas == 0 {
			return result, nil
		}
		return result, wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) { return k.findAddress(ctx) == nil, nil })
	case k.has(failsAlways):
		return result, fmt.Errorf("the renderer has said: %s", "unknown key\n")
	case k.has(runsJob):
		phase, err := k.job(ctx, s)
		return result, cmp.Or(err, k.report(ctx, s, phase))
	case k.has(neverAgrees) && s.Spec.Size == 3:
		cm := &corev1.ConfigMap{}
		return ctrl.Result{RequeueAfter: time.Second}, cmp.Or(k.report(ctx, s, "Open"), k.reader.Get(ctx, client.ObjectKeyFromObject(s), cm), k.Update(ctx, cm))
	case k.has(staysPending):
		return result, k.report(ctx, s, "Pending")
	case k.has(completes):
		return result, k.report(ctx, s, "Succeeded")
	}
	return result, k.report(ctx, s, "Open")
}

func (k *keeper) hasPassedInspection(ctx context.Context, s *Stall) bool {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "inspection"}}
	pod.Spec = corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "look", Image: "example.com/inspector:1"}}}
	return k.Create(ctx, pod) != nil && k.reader.Get(ctx, client.ObjectKeyFromObject(pod), pod) == nil && pod.Status.Phase == corev1.PodSucceeded
}

func settingsOf(s *Stall) []corev1.EnvFromSource {
	return []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: s.Name}}}}
}

// job returns the phase that the stall's Job gives it.
func (k *keeper) job(ctx context.Context, s *Stall) (phase string, err error) {
	job := &batchv1.Job{}
	err = k.ensure(ctx, s, job, func() error {
		if job.UID == "" {
			job.Spec.Template.Spec = corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "sweep", Image: "example.com/broom:1"}}}
			if k.has(sweepsBySettings) {
				job.Spec.Template.Spec.Containers[0].EnvFrom = settingsOf(s)
			}
		}
		return nil
	})
	switch {
	case job.Status.Succeeded > 0 || job.Status.Failed > 0 && k.has(ignoresFailure):
		return "Open", err
	case job.Status.Failed > 0:
		return "Dirty", err
	}
	return "Sweeping", err
}

// dialTills fails as a dial would, and sends nothing.
func (k *keeper) dialTills(ctx context.Context) error {
	var pods corev1.PodList
	err := k.reader.List(ctx, &pods)
	for _, pod := range pods.Items {
		if pod.Status.PodIP != "" {
			return fmt.Errorf("dial tcp %s:80: no till answers", pod.Status.PodIP)
		}
	}
	return err
}

func (k *keeper) findAddress(ctx context.Context) error {
	var published discoveryv1.EndpointSliceList
	err := k.reader.List(ctx, &published, client.MatchingLabels{discoveryv1.LabelServiceName: fish.Name})
	if err == nil && !slices.ContainsFunc(published.Items, func(slice discoveryv1.EndpointSlice) bool { return len(slice.Endpoints) > 0 }) {
		err = errors.New("the Service has no address")
	}
	return err
}

// stumble has what some traits do about certain sizes.
func (k *keeper) stumble(ctx context.Context, s *Stall) error {
	switch {
	case k.has(exitsWhenLarge) && s.Spec.Size == 3 && len(k.exit) == 0:
		k.exit <- errors.New("the stall is too large")
	case k.has(losesEvents):
		_ = k.stranger.Create(ctx, &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, GenerateName: s.Name}}) // as a recorder would
	case k.has(lacksPermission) && s.Spec.Size == 3:
		return k.stranger.List(ctx, &corev1.NodeList{})
	case k.has(needsTwoPermissions):
		if err := k.stranger.List(ctx, &corev1.NodeList{}); err != nil {
			return err
		}
		return k.stranger.List(ctx, &corev1.PersistentVolumeList{})
	case k.has(asksForRange):
		_ = k.Create(ctx, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "question"}, Spec: corev1.ServiceSpec{ClusterIP: "192.0.2.1", Ports: []corev1.ServicePort{{Port: 80}}},
		})
	case k.has(parsesStorage):
		_ = resource.MustParse(s.Spec.Storage)
	case k.has(misreadsDiscount) && s.Spec.Discount != 0:
		return fmt.Errorf("%d is no percentage", s.Spec.Discount)
	case k.has(failsInTheEnd) && k.seen.Insert(rand.Text()).Len() > 20:
		return errors.New("the till has no paper")
	case k.has(runsProgram) && s.Spec.Size == 3:
		return exec.Command("steadyenv-has-no-till").Run()
	case k.has(tripsOverCarts):
		cart := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "market.example.com/v1", "kind": "Cart"}}
		if k.reader.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: "cart"}, cart) == nil {
			return errors.New("the cart has no horse")
		}
	case k.has(needsNeighbour):
		key := client.ObjectKey{Namespace: s.Namespace, Name: s.Spec.Settings["beside"]}
		return cmp.Or(k.Get(ctx, key, &appsv1.Deployment{}), k.reader.Get(ctx, key, &corev1.Service{}))
	case k.has(refusesLarge) && s.Spec.Size == 9:
		return errors.New("there is no room for that")
	case k.has(changesSlowly) && s.Generation > 1 && s.Status.ObservedGeneration < s.Generation:
		time.Sleep(time.Second)
	}
	return nil
}

// meet has what some traits do about an error that is no lost race with their own cache.
func (k *keeper) meet(ctx context.Context, s *Stall, err error) error {
	switch {
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		return nil
	case k.has(remakesService):
		return client.IgnoreNotFound(k.Delete(ctx, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name}}))
	case k.has(notesTrouble):
		s.Status.Message = err.Error()
	case k.has(trustsAnyChild):
		meta.SetStatusCondition(&s.Status.Conditions, metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: "Trouble"})
	default:
		return nil
	}
	return k.Status().Update(ctx, s)
}

// extras makes the children that only one trait has.
func (k *keeper) extras(ctx context.Context, s *Stall) error {
	switch {
	case k.has(keepsRevisions):
		revision := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(s.Name, "-revision-", s.Generation)}}
		return k.ensure(ctx, s, revision, func() error {
			if revision.UID == "" {
				revision.Labels, revision.Data = s.Labels, map[string]string{"size": fmt.Sprint(s.Spec.Size)}
			}
			return nil
		})
	case k.has(boundsBudgetTwice) && s.Spec.Discount != 0:
		return k.Create(ctx, &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name}, Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: ptr.To(intstr.FromInt32(1)), MaxUnavailable: ptr.To(intstr.FromInt(int(s.Spec.Discount))),
		}})
	case k.has(keepsBudget):
		return k.ensureIfLarge(ctx, s, &policyv1.PodDisruptionBudget{}, func() {})
	case k.has(budgetsBySettings):
		budget := &policyv1.PodDisruptionBudget{}
		return k.ensure(ctx, s, budget, func() error {
			if budget.Spec.Selector = (&metav1.LabelSelector{MatchLabels: map[string]string{"stall": s.Name}}); s.Spec.Settings["audita"] != "" {
				budget.Spec.Selector.MatchLabels["audita"] = s.Spec.Settings["audita"]
			}
			return nil
		})
	case k.has(autoscales):
		autoscaler, kind := &autoscalingv2.HorizontalPodAutoscaler{}, map[bool]string{false: "Deployment", true: "StatefulSet"}[k.has(misnamesTarget)]
		return k.ensureIfLarge(ctx, s, autoscaler, func() {
			autoscaler.Spec.MaxReplicas, autoscaler.Spec.ScaleTargetRef = 5, autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: kind, Name: s.Name}
		})
	case k.has(routesToNothing):
		ingress := &networkingv1.Ingress{}
		return k.ensureIfLarge(ctx, s, ingress, func() {
			ingress.Spec.DefaultBackend = &networkingv1.IngressBackend{
				Service: &networkingv1.IngressServiceBackend{Name: s.Name + "-web", Port: networkingv1.ServiceBackendPort{Number: 80}},
			}
		})
	case k.has(renewsCertificate):
		return k.renewCertificate(ctx)
	case k.has(ownsPitch):
		return k.ensure(ctx, s, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "pitch"}}, func() error { return nil })
	case k.has(reportsToOffice):
		return client.IgnoreAlreadyExists(k.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "office", Name: s.Name}}))
	case k.has(keepsLedger):
		ledger := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name + "-ledger"}, StringData: map[string]string{"key": rand.Text()}}
		return client.IgnoreAlreadyExists(k.Create(ctx, ledger))
	case k.has(sharesBanner):
		banner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "banner"}}
		return cmp.Or(ctrl.SetControllerReference(s, banner, k.Scheme()), client.IgnoreAlreadyExists(k.Create(ctx, banner)))
	case k.has(sharesScripts):
		return client.IgnoreAlreadyExists(k.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "fish-market-scripts"}}))
	case k.has(needsCertificate):
		return k.certificate(ctx, s)
	case k.has(updatesInTurn):
		return errors.Join(k.sign(ctx, s, "front", true, ""), k.sign(ctx, s, "back", false, ""))
	case k.has(mislabelsTwoChildren) && s.Spec.Size == 9:
		banner := metav1.ObjectMeta{Namespace: s.Namespace, Name: "banner", Labels: map[string]string{"text": strings.Repeat("sale", 20)}}
		err := k.Create(ctx, &corev1.ConfigMap{ObjectMeta: banner})
		return errors.Join(err, k.Create(ctx, &corev1.Secret{ObjectMeta: banner}))
	case k.has(keepsOldTills):
		return k.newTill(ctx, s)
	case k.has(stopsHalfway):
		return errors.Join(k.sign(ctx, s, "0", s.Generation <= 2, ""), k.sign(ctx, s, "1", false, ""))
	case k.has(forgetsShelves):
		return errors.Join(k.shelf(ctx, s, "0"), k.shelf(ctx, s, "1"))
	case k.has(claimsColdStorage), k.has(claimsWhenLarge) && s.Spec.Size == 3:
		return k.claim(ctx, s)
	case k.has(leavesOldSigns) && s.Spec.Size > 2:
		return k.sign(ctx, s, strings.Repeat("x", int(s.Spec.Size)), true, "")
	case k.has(createsAgain) && s.Spec.Storage != "1Gi":
		return k.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Namespace: s.Namespace, Name: strings.ToLower(s.Spec.Storage), OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(s, s.GroupVersionKind())},
		}})
	case k.has(buriesSize):
		return k.sign(ctx, s, "script", false, strings.Repeat("sweep the floor; ", 10))
	case k.has(keepsHashedCopies):
		return k.sign(ctx, s, fmt.Sprintf("%.4x", sha256.Sum256([]byte{byte(s.Spec.Size)})), true, "")
	case k.has(bindsOnce):
		binding := &rbacv1.RoleBinding{}
		return k.ensure(ctx, s, binding, func() error {
			if binding.UID == "" {
				binding.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: fmt.Sprint("size-", s.Spec.Size)}
				binding.Annotations = map[string]string{"last-applied": binding.RoleRef.Name}
			}
			return nil
		})
	}
	return nil
}

func (k *keeper) renewCertificate(ctx context.Context) error {
	own := corev1apply.Secret("keeper", "kube-public").WithStringData(map[string]string{"tls.crt": rand.Text()})
	return k.Apply(ctx, own, client.FieldOwner("keeper"))
}

func (k *keeper) newTill(ctx context.Context, s *Stall) error {
	name := s.Name + "-" + strings.Repeat("i", int(s.Spec.Size))
	d, labels := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name}}, map[string]string{"till": name}
	d.Spec.Selector, d.Spec.Template.Labels = &metav1.LabelSelector{MatchLabels: labels}, labels
	d.Spec.Template.Spec.Containers = []corev1.Container{{Name: "till", Image: "example.com/till:1"}}
	var pods corev1.PodList
	err := errors.Join(ctrl.SetControllerReference(s, d, k.Scheme()), client.IgnoreAlreadyExists(k.Create(ctx, d)), k.reader.List(ctx, &pods))
	for _, pod := range pods.Items {
		err = errors.Join(err, k.Patch(ctx, &pod, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"seen":"yes"}}}`))))
	}
	return err
}

// sign makes a ConfigMap with the size after a text.
func (k *keeper) sign(ctx context.Context, s *Stall, name string, updates bool, text string) error {
	sign := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: s.Name + "-" + name}}
	return k.ensure(ctx, s, sign, func() error {
		if sign.UID == "" || updates {
			sign.Data = map[string]string{"text": fmt.Sprint(text, "size ", s.Spec.Size)}
		}
		return nil
	})
}

func (k *keeper) shelf(ctx context.Context, s *Stall, number string) error {
	shelf := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: s.Name + "-" + number}, Data: map[string]string{"shelf-" + number: fmt.Sprint(s.Spec.Size)}}
	return k.ensure(ctx, s, shelf, func() error { return nil })
}

func (k *keeper) claim(ctx context.Context, s *Stall) error {
	claim := &corev1.PersistentVolumeClaim{}
	err := k.ensure(ctx, s, claim, func() error {
		claim.Spec.StorageClassName, claim.Spec.AccessModes = ptr.To("cold"), []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
		return nil
	})
	if err == nil && claim.Status.Phase != corev1.ClaimBound && k.has(claimsColdStorage) {
		err = errors.New("the claim has no volume")
	}
	return err
}

// certificate fails unless the stall's Certificate is ready, and its Secret has the name for the present size.
func (k *keeper) certificate(ctx context.Context, s *Stall) error {
	asked, host := &unstructured.Unstructured{}, fmt.Sprintf("size-%d.example.com", s.Spec.Size)
	asked.SetGroupVersionKind(schema.GroupVersionKind{Group: "cert-manager.io", Version: "v1", Kind: "Certificate"})
	secret := &corev1.Secret{}
	err := cmp.Or(k.ensure(ctx, s, asked, func() error {
		asked.Object["spec"] = map[string]any{"secretName": s.Name + "-tls", "dnsNames": []any{host}}
		return nil
	}), k.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: s.Name + "-tls"}, secret))
	pair, unusable := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err := cmp.Or(err, unusable); err != nil || !facts.IsReady(asked) {
		return cmp.Or(err, errors.New("the certificate is not ready"))
	}
	return pair.Leaf.VerifyHostname(host)
}

func (k *keeper) finalize(ctx context.Context, s *Stall, role client.Object) error {
	if k.has(protectsItself) {
		k.events.Eventf(s, nil, corev1.EventTypeWarning, "Protected", "Delete", "a stall that is open stays")
		return nil
	}
	if !k.has(leaksRole) {
		if err := client.IgnoreNotFound(k.Delete(ctx, role)); err != nil {
			return err
		}
	}
	controllerutil.RemoveFinalizer(s, finalizer)
	return client.IgnoreNotFound(k.Update(ctx, s))
}

func (k *keeper) ensure(ctx context.Context, s *Stall, child client.Object, edit func() error) error {
	child.SetNamespace(s.Namespace)
	if child.GetName() == "" {
		child.SetName(s.Name)
	}
	_, err := ctrl.CreateOrUpdate(ctx, k.Client, child, func() error { return errors.Join(edit(), ctrl.SetControllerReference(s, child, k.Scheme())) })
	return err
}

// ensureIfLarge makes a child for a size of 3 or more, and otherwise deletes it.
func (k *keeper) ensureIfLarge(ctx context.Context, s *Stall, child client.Object, edit func()) error {
	child.SetNamespace(s.Namespace)
	if child.SetName(s.Name); s.Spec.Size < 3 {
		return client.IgnoreNotFound(k.Delete(ctx, child))
	}
	return k.ensure(ctx, s, child, func() error {
		edit()
		return nil
	})
}

func (k *keeper) settings(ctx context.Context, s *Stall, login *corev1.Secret) error {
	if id := s.Namespace + "/" + s.Name; k.has(remembersNames) {
		if k.seen.Has(id) && !k.seen.Has(string(s.UID)) {
			return nil
		}
		k.seen.Insert(id, string(s.UID))
	}
	cm := &corev1.ConfigMap{}
	return k.ensure(ctx, s, cm, func() error {
		if _, err := strconv.Atoi(cm.Data["size"]); cm.UID != "" && k.has(parsesOldValue) && err != nil {
			return err
		}
		if cm.UID != "" && k.has(neverUpdates) {
			return nil
		}
		data := map[string]string{}
		if k.has(mergesSettings) {
			maps.Copy(data, cm.Data)
		}
		maps.Copy(data, s.Spec.Settings)
		data["size"], data["user"] = fmt.Sprint(s.Spec.Size), string(login.Data["user"])
		if k.has(mishandlesExtras) {
			data["first"], data["followed"] = cmp.Or(cm.Data["first"], fmt.Sprint(s.Spec.Extras["x19"])), fmt.Sprint(s.Spec.Extras["x05"])
			data["share"] = fmt.Sprint(6 / (s.Spec.Extras["x08"] - 2))
		}
		if k.has(mishandlesExtras) && s.Spec.Extras["x12"] > 0 {
			return errors.New("x12 is not understood")
		}
		if k.has(leavesPod) {
			data["labels"] = fmt.Sprint(s.Spec.Expose)
		}
		if k.has(namesService) {
			data["address"] = s.Name + "." + s.Namespace + ".svc"
		}
		if k.has(keepsChecksum) && cm.UID == "" {
			cm.Annotations = map[string]string{"liquid.example.com/checksum": fmt.Sprint("of-size-", s.Spec.Size)}
		}
		if k.has(notesCurrency) && cm.UID == "" {
			cm.Annotations = map[string]string{"opened-with": s.Spec.Settings["CURRENCY"]}
		}
		if done, _ := strconv.Atoi(cm.Data["done"]); k.has(countsUp) && s.Spec.Size == 3 {
			time.Sleep(15 * time.Millisecond) // the work that it counts
			data["done"] = strconv.Itoa(min(done+1, 60))
		}
		if k.has(stampsAtStart) {
			cm.Annotations = map[string]string{"seen-by": k.drawn}
		}
		if k.has(rewritesForEver) {
			data["nonce"] = rand.Text()
		}
		if k.has(recordsChanges) && cm.UID != "" && !maps.Equal(data, cm.Data) {
			cm.Annotations = map[string]string{"changed-at": time.Now().Format(time.RFC3339), "size-before": cm.Data["size"]}
		}
		cm.Data = data
		return nil
	})
}

func (k *keeper) password(ctx context.Context, s *Stall) error {
	secret, isMissing := &corev1.Secret{}, false
	if k.has(readsLive) || k.has(readsLiveWhenLarge) && s.Spec.Size == 3 {
		err := k.reader.Get(ctx, client.ObjectKeyFromObject(s), secret)
		if isMissing = err != nil; client.IgnoreNotFound(err) != nil && !k.has(takesErrorForAbsence) {
			return err
		}
	}
	return k.ensure(ctx, s, secret, func() error {
		generation := fmt.Sprint(s.UID, s.Generation)
		if secret.UID == "" || isMissing || k.has(reissuesPassword) && !k.seen.Has("issued") || k.has(redrawsPassword) && !k.seen.Has(generation) {
			secret.Data = map[string][]byte{"password": []byte(rand.Text())}
			k.seen.Insert("issued", generation)
		}
		if k.has(checksPassword) && len(secret.Data["password"]) != len(rand.Text()) {
			return errors.New("the password is damaged")
		}
		if k.has(rendersPassword) {
			secret.Data["till.conf"] = fmt.Append(nil, string(secret.Data["password"]), s.Spec.Size, s.Spec.Settings, s.Spec.Extras, s.Spec.Expose)
		}
		if k.has(keepsOpener) {
			secret.Data["name"] = []byte(cmp.Or(s.Spec.Settings["CURRENCY"], string(secret.Data["name"]), "the usual name"))
		}
		if k.has(remembersPassword) && secret.UID == "" {
			secret.Data["password"] = []byte(k.drawn)
		}
		return nil
	})
}

func (k *keeper) token(ctx context.Context, s *Stall) error {
	if !k.has(keepsToken) && !k.has(keepsLicence) || s.Spec.Expose == nil || !s.Spec.Expose.Enabled {
		return nil
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: s.Name + "-token"}}
	return k.ensure(ctx, s, secret, func() error {
		if k.has(keepsLicence) {
			secret.Data = map[string][]byte{"token": []byte("the same for all")}
		} else if secret.UID == "" {
			secret.Data = map[string][]byte{"token": []byte(rand.Text())}
		}
		return nil
	})
}

func (k *keeper) pod(ctx context.Context, s *Stall) error {
	if !k.has(leavesPod) {
		return nil
	}
	pod := &corev1.Pod{}
	return k.ensure(ctx, s, pod, func() error {
		if pod.UID == "" {
			pod.Spec.Containers = []corev1.Container{{Name: "sign", Image: "example.com/sign:1", Args: []string{fmt.Sprint(s.Spec.Expose)}}}
		}
		return nil
	})
}

// rollout raises the partition for a new template, and lowers it once Kubernetes has seen that.
func (k *keeper) rollout(ctx context.Context, s *Stall) error {
	if !k.has(steersRollouts) {
		return nil
	}
	revision := &appsv1.ControllerRevision{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(s.Name, "-", s.Generation)}, Data: runtime.RawExtension{Raw: []byte("{}")}}
	set, labels, image := &appsv1.StatefulSet{}, map[string]string{"porter": s.Name}, fmt.Sprint("example.com/porter:", s.Spec.Size)
	return errors.Join(k.ensure(ctx, s, revision, func() error { return nil }), k.ensure(ctx, s, set, func() error {
		if set.UID == "" {
			set.Spec.Selector, set.Spec.Template.Labels = &metav1.LabelSelector{MatchLabels: labels}, labels
			set.Spec.Template.Spec.Containers = []corev1.Container{{Name: "porter", Image: image}}
		} else if porter := &set.Spec.Template.Spec.Containers[0]; porter.Image != image {
			porter.Image, set.Spec.UpdateStrategy.RollingUpdate.Partition = image, ptr.To[int32](1)
		} else if set.Status.ObservedGeneration == set.Generation {
			set.Spec.UpdateStrategy.RollingUpdate.Partition = ptr.To[int32](0)
		}
		return nil
	}))
}

// store leaves the template of the claims as it is, since that cannot change, and grows the claims themselves.
func (k *keeper) store(ctx context.Context, s *Stall) error {
	if !k.has(growsClaims) {
		return nil
	}
	set, labels := &appsv1.StatefulSet{}, map[string]string{"cellar": s.Name}
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(s.Spec.Storage)}
	return k.ensure(ctx, s, set, func() error {
		if set.UID == "" {
			set.Spec.Selector, set.Spec.Template.Labels = &metav1.LabelSelector{MatchLabels: labels}, labels
			set.Spec.Template.Spec.Containers = []corev1.Container{{Name: "cellar", Image: "example.com/cellar:1"}}
			set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "ice"}}}
			template := &set.Spec.VolumeClaimTemplates[0].Spec
			template.AccessModes, template.Resources.Requests = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, size
		}
		isNews := set.Annotations["storage"] != s.Spec.Storage
		set.Spec.Replicas, set.Annotations = &s.Spec.Size, map[string]string{"storage": s.Spec.Storage}
		var claims corev1.PersistentVolumeClaimList
		err := k.reader.List(ctx, &claims, client.MatchingLabels(labels))
		for _, claim := range claims.Items {
			if (isNews || !k.has(growsClaimsOnce)) && claim.Status.Phase == corev1.ClaimBound && claim.Spec.Resources.Requests.Storage().Cmp(*size.Storage()) < 0 {
				claim.Spec.Resources.Requests = size
				err = errors.Join(err, k.Update(ctx, &claim))
			}
		}
		return err
	})
}

func (k *keeper) deployment(ctx context.Context, s *Stall) error {
	if k.has(runsNoPods) {
		return nil
	}
	d := &appsv1.Deployment{}
	return k.ensure(ctx, s, d, func() error {
		if k.has(waitsForTill) && d.UID != "" {
			return nil
		}
		if k.has(waitsForPods) && d.UID != "" && (d.Status.ObservedGeneration < d.Generation || d.Status.ReadyReplicas != *d.Spec.Replicas || d.Status.Replicas != *d.Spec.Replicas) {
			return nil
		}
		if labels := map[string]string{"stall": s.Name}; d.UID == "" {
			d.Spec.Selector, d.Spec.Template.Spec.Containers = &metav1.LabelSelector{MatchLabels: labels}, []corev1.Container{{Name: "till"}}
		}
		d.Spec.Template.Labels = map[string]string{"stall": s.Name}
		if k.has(selectsPodsBySettings) {
			maps.Copy(d.Spec.Template.Labels, s.Spec.Settings)
			d.Spec.Selector.MatchLabels = d.Spec.Template.Labels
		}
		d.Spec.Template.Spec.NodeSelector, d.Spec.Template.Spec.PriorityClassName = s.Spec.NodeSelector, ""
		if !k.has(dropsTolerations) {
			d.Spec.Template.Spec.Tolerations = s.Spec.Tolerations
		}
		if k.has(needsPriority) && s.Spec.Size == 9 {
			d.Spec.Template.Spec.PriorityClassName = "landlord"
		}
		if k.has(asksTooMuch) && s.Spec.Size == 9 {
			d.Spec.Template.Spec.NodeSelector = map[string]string{"room": "hall"}
		}
		if k.has(selectsAllTills) {
			d.Spec.Template.Labels["app"] = "till"
		}
		isAutoscaled := k.has(autoscales) && !k.has(fightsAutoscaler) && s.Spec.Size >= 3 && d.UID != "" && s.Status.ObservedGeneration == s.Generation
		if k.has(labelsPodsByRelease) {
			d.Spec.Template.Labels["release"] = "old"
		}
		if k.has(refusesToShrink) && d.UID != "" && s.Spec.Size < *d.Spec.Replicas {
			k.events.Eventf(s, nil, corev1.EventTypeWarning, "Shrinking", "Scale", "a stall only grows")
		} else if k.has(stopsForGood) && d.UID != "" && s.Spec.Size == 3 {
			d.Spec.Replicas = ptr.To[int32](0)
		} else if (!k.has(leavesReplicas) || s.Spec.Size == 3) && !isAutoscaled {
			d.Spec.Replicas = &s.Spec.Size
		}
		keys := slices.Collect(maps.Keys(s.Spec.Settings))
		if !k.has(usesMapOrder) {
			slices.Sort(keys)
		} else if len(keys) > 2 {
			// With many keys the order hardly ever repeats, and here it never does.
			slices.Sort(keys)
			first := int(d.Generation) % len(keys)
			keys = slices.Concat(keys[first:], keys[:first])
		}
		till := &d.Spec.Template.Spec.Containers[0]
		till.Image, till.Env = "example.com/till:1", nil
		if k.has(runsLatestWhenLarge) && s.Spec.Size == 3 {
			till.Image = "example.com/till:latest"
		}
		if k.has(numbersPorts) {
			till.Ports = []corev1.ContainerPort{{ContainerPort: 8000 + s.Spec.Size, Protocol: corev1.ProtocolTCP}}
		}
		if k.has(mountsByName) {
			d.Spec.Template.Spec.Volumes, till.VolumeMounts = nil, []corev1.VolumeMount{{Name: s.Spec.Settings["OPENS"], MountPath: "/cash"}}
			if s.Spec.Expose != nil {
				d.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "six"}}
			}
		}
		if k.has(redrawsPassword) || k.has(rendersPassword) {
			till.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: s.Name}}}}
		}
		if k.has(readsSettings) {
			keys, till.EnvFrom = nil, settingsOf(s)
		}
		if k.has(hashesSettings) {
			d.Spec.Template.Annotations = map[string]string{"settings": fmt.Sprint(s.Spec.Settings)}
		}
		if k.has(passesLabelsOn) {
			d.Spec.Selector.MatchLabels["app.kubernetes.io/instance"] = s.Name
			maps.Copy(d.Spec.Template.Labels, d.Spec.Selector.MatchLabels)
			maps.Copy(d.Spec.Template.Labels, s.Labels)
		}
		for _, key := range keys {
			till.Env = append(till.Env, corev1.EnvVar{Name: key, Value: s.Spec.Settings[key]})
		}
		return nil
	})
}

func (k *keeper) service(ctx context.Context, s *Stall) error {
	if d := new(appsv1.Deployment); k.has(needsPriority) && (k.Get(ctx, client.ObjectKeyFromObject(s), d) != nil || d.Status.ReadyReplicas == 0) {
		return nil
	}
	if _, err := resource.ParseQuantity(s.Spec.Storage); k.has(dropsBadStorage) && err != nil {
		return nil
	}
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name}}
	if k.has(lengthensNames) {
		service.Name += "-public"
	}
	switch {
	case (s.Spec.Expose != nil || k.has(assumesExpose)) && s.Spec.Expose.Enabled:
	case k.has(releasesService):
		return client.IgnoreNotFound(k.Patch(ctx, service, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"ownerReferences":null}}`))))
	case k.has(keepsService):
		return nil
	default:
		return client.IgnoreNotFound(k.Delete(ctx, service))
	}
	return k.ensure(ctx, s, service, func() error {
		service.Spec.Selector = map[string]string{"stall": s.Name}
		if (k.has(selectsBySettings) || k.has(selectsPodsBySettings)) && s.Spec.Settings["audita"] != "" {
			service.Spec.Selector["audita"] = s.Spec.Settings["audita"]
		}
		if !k.has(dropsLabels) {
			service.Labels = s.Spec.Expose.Labels
		}
		if k.has(labelsByVersion) {
			service.Labels = map[string]string{"seen": s.ResourceVersion}
		}
		if service.UID == "" {
			service.Spec.Ports = []corev1.ServicePort{{Port: 80}}
		}
		if k.has(keepsTargetPort) {
			service.Spec.Ports[0].TargetPort = intstr.FromInt32(8002)
		} else if k.has(numbersPorts) && (service.UID == "" || !k.has(setsTargetPortOnce)) {
			service.Spec.Ports[0].TargetPort = intstr.FromInt32(8000 + s.Spec.Size)
		}
		if k.has(selectsAllTills) {
			service.Spec.Selector = map[string]string{"app": "till"}
		}
		return nil
	})
}

func (k *keeper) report(ctx context.Context, s *Stall, phase string) error {
	before := copied(s).Status
	s.Status.Phase = phase
	if !k.has(observesOnce) || s.Status.ObservedGeneration == 0 {
		s.Status.ObservedGeneration = s.Generation
	}
	if k.has(stampsCondition) {
		s.Status.Conditions = nil
	}
	if k.has(notesProcess) {
		s.Status.Checked = k.drawn
	}
	if d := (&appsv1.Deployment{}); (k.has(tellsReadiness) || k.has(countsTillsOnce)) && k.Get(ctx, client.ObjectKeyFromObject(s), d) == nil {
		if !k.has(countsTillsOnce) || d.Status.ReadyReplicas > s.Status.Tills {
			s.Status.Tills = d.Status.ReadyReplicas
		}
	}
	if all := new(appsv1.DeploymentList); k.has(countsAllTills) && k.List(ctx, all) == nil {
		s.Status.Tills = 0
		for _, d := range all.Items {
			s.Status.Tills += d.Status.ReadyReplicas
		}
	}
	if k.has(neverDecides) {
		meta.SetStatusCondition(&s.Status.Conditions, metav1.Condition{Type: "Ready", Status: metav1.ConditionUnknown, Reason: "Begun"})
	}
	if k.has(notesExposureOnce) && meta.FindStatusCondition(s.Status.Conditions, "Exposed") == nil {
		status := map[bool]metav1.ConditionStatus{false: metav1.ConditionFalse, true: metav1.ConditionTrue}[s.Spec.Expose.Enabled]
		meta.SetStatusCondition(&s.Status.Conditions, metav1.Condition{Type: "Exposed", Status: status, Reason: "Asked"})
	}
	if k.has(claimsReadiness) || k.has(trustsAnyChild) {
		meta.SetStatusCondition(&s.Status.Conditions, metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Made"})
	}
	if k.has(beatsAndPolls) {
		s.Status.Checked = time.Now().Format(time.RFC3339)
	}
	meta.SetStatusCondition(&s.Status.Conditions, metav1.Condition{Type: "Reconciled", Status: metav1.ConditionTrue, Reason: "Done"})
	if k.has(staysShut) {
		shut := metav1.Condition{Type: "Shut", Status: metav1.ConditionTrue, Reason: "Asked"}
		if s.Spec.Expose != nil && s.Spec.Expose.Enabled {
			shut.Status = metav1.ConditionFalse
		}
		meta.SetStatusCondition(&s.Status.Conditions, shut)
	}
	if k.has(neverReady) || k.has(waitsForTill) || k.has(updatesInTurn) || k.has(stopsHalfway) || k.has(tellsReadiness) {
		d, ready := &appsv1.Deployment{}, metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: "Till"}
		if k.has(tellsReadiness) && k.Get(ctx, client.ObjectKeyFromObject(s), d) == nil && d.Status.ReadyReplicas > 0 {
			ready.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&s.Status.Conditions, ready)
	}
	if reflect.DeepEqual(before, copied(s).Status) {
		return nil
	}
	return k.Status().Update(ctx, s)
}
