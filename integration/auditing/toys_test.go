package auditing

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/excuses"
	"github.com/steadyenv/steadyenv/internal/search/report"
	"github.com/steadyenv/steadyenv/internal/search/rules"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

// toy is one case of the operator with some traits, and what that must show.
type toy struct {
	// twin has the traits of the correct operator, if that needs any to have the same case.
	traits, twin []trait
	by           string
	// onNodes is set if the stall has pods.
	onNodes bool
	// finding and note match the differences of the only finding, and of one note. Without them there must be no finding, and no note.
	finding, note string
	// second matches a further finding, which has another cause.
	second string
	// prepare edits the cluster or the audit.
	prepare func(*testing.T, *cluster.Cluster, *audit.Config)
	// scenario has the case be a race of Explore's instead.
	scenario func(*explore.Scenario)
	// inASearch has the saved runs judged as if they were not those of a replay.
	inASearch bool
}

const (
	crashAfterRole  = "race: crash after create clusterroles.rbac.authorization.k8s.io default:fish"
	failedConfigMap = "race: fail create configmaps default/fish"
	lostRepair      = "race on delete configmaps default/fish: lose the reply to create configmaps default/fish #1 in step 3"
	growAndScale    = "one after the other, change spec.storage and raise spec.size"
	heldSettings    = "hold new pods, add to spec.settings, and change it back"
)

func one(t trait) []trait { return []trait{t} }

// faulty has operators with a bug. Each has a twin without it, which must pass the same case.
var faulty = map[string]toy{
	"loop":           {traits: one(rewritesForEver), by: "create", finding: "write loop"},
	"failure":        {traits: one(failsAlways), by: "create", finding: "unknown key"},
	"nil":            {traits: one(assumesExpose), by: "leave out spec.expose", finding: "nil pointer"},
	"exit":           {traits: one(exitsWhenLarge), by: "raise spec.size", finding: "the stall is too large"},
	"old-tills":      {traits: one(keepsOldTills), by: "raise spec.size", onNodes: true, finding: `^(deployments.apps default/fish-iii? is extra\W*)+$`},
	"two-refused":    {traits: one(mislabelsTwoChildren), by: "set spec.size to its maximum", finding: `(?s)ConfigMap "banner".*Secret "banner"`},
	"denial":         {traits: one(lacksPermission), by: "raise spec.size", finding: `cannot list resource "nodes"`},
	"long-name":      {traits: one(lengthensNames), by: "use the longest name", finding: "must be no more than 63"},
	"map-order":      {traits: one(usesMapOrder), by: "rest", onNodes: true, finding: `containers\[name=till\].env\[order\]`},
	"new-password":   {traits: one(reissuesPassword), by: "rest", finding: "Secret.*data.password"},
	"stamp":          {traits: one(stampsCondition), by: "rest", finding: "lastTransitionTime"},
	"stamps":         {traits: []trait{stampsCondition, claimsReadiness}, by: "rest", finding: "lastTransitionTime"},
	"merged-keys":    {traits: one(mergesSettings), by: "add to spec.settings", finding: "data.audita"},
	"kept-service":   {traits: one(keepsService), by: "turn off spec.expose.enabled", finding: "services default/fish"},
	"kept-licence":   {traits: one(keepsLicence), by: "turn off spec.expose.enabled", finding: "secrets default/fish-token is extra"},
	"stale-child":    {traits: one(neverUpdates), by: "raise spec.size", finding: "data.size"},
	"stale-series":   {traits: one(forgetsShelves), by: "raise spec.size", finding: "(?s)shelf-0.*shelf-1"},
	"long-text":      {traits: one(buriesSize), by: "raise spec.size", finding: `floor; size \d", and when created so "\.\.\.`},
	"stale-checksum": {traits: one(keepsChecksum), by: "raise spec.size", finding: "liquid.example.com/checksum"},
	"unwatched":      {traits: one(ignoresChildren), by: "delete configmaps default/fish", finding: "does it watch configmaps"},
	"lost-service":   {traits: one(restsOnceOpen), by: "delete services default/fish", finding: "stays away, even after"},
	"unread-input":   {traits: one(ignoresLogin), by: "change secrets default/login", finding: "does it watch secrets"},
	"old-value":      {traits: one(parsesOldValue), by: "edit configmaps default/fish", finding: "never repaired.*Atoi"},
	"finalizer":      {traits: one(needsLoginToLeave), by: "delete after what it needs", finding: "the finalizer market.example.com/role stays"},
	"leak":           {traits: one(leaksRole), by: "delete", finding: "clusterroles.* is left"},
	"namesake":       {traits: one(remembersNames), by: "delete and create again", finding: "configmaps default/fish"},
	"old-password":   {traits: one(remembersPassword), by: "delete and create again", finding: "data.password .* has the value of the first"},
	"collision":      {traits: one(sharesRole), by: "add a copy in another namespace", finding: "harms the first"},
	"latch":          {traits: one(staysFailed), by: "set spec.size to its maximum", finding: `stays "Failed"`, note: "pause"},
	"shut":           {traits: one(staysShut), by: "turn off spec.expose.enabled", finding: "services default/fish is missing"},
	"generation":     {traits: one(observesOnce), by: "raise spec.size", finding: "observedGeneration"},
	"crash":          {traits: one(takesOneForAll), by: crashAfterRole, finding: "missing"},
	"lost-repair":    {traits: one(trustsAnyChild), by: lostRepair, finding: `type=Ready\].status = "False"`},
	"dangling":       {traits: one(namesService), by: "turn off spec.expose.enabled", finding: "names the Service fish"},
	"selector":       {traits: one(selectsBySettings), by: "add to spec.settings", onNodes: true, finding: "none for this spec"},
	"dropped-labels": {traits: one(dropsLabels), by: "add to spec.expose.labels", finding: "spec.expose.labels does nothing"},
	"early-ready":    {traits: one(claimsReadiness), by: "hold its first pods", onNodes: true, finding: "Ready is True"},
	"old-count":      {traits: one(countsTillsOnce), by: "have its pods fail", onNodes: true, finding: "status.tills stays 2"},
	"stuck-rollout":  {traits: one(waitsForPods), by: heldSettings, onNodes: true, finding: "audita"},
	"drawn-anew":     {traits: one(redrawsPassword), by: "raise spec.size", onNodes: true, finding: "data.password .* gets another random value"},
	"failed-job":     {traits: []trait{runsJob, ignoresFailure}, twin: one(runsJob), by: "have its first Jobs fail", onNodes: true, finding: "as after a success"},
	"stopped":        {traits: one(stopsForGood), by: "raise spec.size", onNodes: true, finding: "scaled to zero"},
	"no-value":       {traits: one(misreadsDiscount), by: "set spec.discount", prepare: addDiscount, finding: "each of 3 values", note: "no percentage"},
	"two-bounds":     {traits: one(boundsBudgetTwice), by: "set spec.discount", prepare: addDiscount, finding: "cannot be both set"},
	"new-child":      {traits: []trait{keepsBudget, ignoresBudget}, twin: one(keepsBudget), by: "set spec.size to its maximum", finding: "watch poddisruptionbudgets"},
	"failed-read":    {traits: []trait{readsLive, takesErrorForAbsence}, twin: one(readsLive), by: "fail each read in turn", finding: "one error.*data.password"},
	"late-claim": {traits: []trait{growsClaims, growsClaimsOnce, runsNoPods}, twin: []trait{growsClaims, runsNoPods}, by: growAndScale, onNodes: true,
		prepare: addStorage, finding: `ice-fish-2 has .*storage = "1Gi"`, note: "cannot change at all"},
	"early-switch": {traits: one(selectsPodsBySettings), by: "add to spec.settings", onNodes: true, finding: "none for this spec", second: "field is immutable"},
	"no-tolerations": {traits: one(dropsTolerations), twin: one(tellsReadiness), by: "add to spec.tolerations", onNodes: true, prepare: addPlacement,
		finding: "spec.tolerations does nothing, although spec.nodeSelector"},
	"new-read":      {traits: []trait{readsLiveWhenLarge, takesErrorForAbsence}, twin: one(readsLiveWhenLarge), by: "raise spec.size", finding: "one error.*data.password"},
	"undecided":     {traits: []trait{neverDecides, neverUpdates}, by: "raise spec.size", finding: "data.size"},
	"old-sign":      {traits: one(leavesOldSigns), by: "raise spec.size", finding: "fish-xxx is extra"},
	"old-banner":    {traits: one(leavesOldSigns), by: "set spec.size to its maximum", finding: "fish-x{9} is extra"},
	"made-twice":    {traits: one(createsAgain), twin: []trait{}, by: "change spec.storage", prepare: addStorage, finding: `configmaps "2gi" already exists`, second: "2gi is extra"},
	"first-port":    {traits: []trait{numbersPorts, setsTargetPortOnce}, by: "raise spec.size", onNodes: true, finding: `(?s)targetPort = 8003.*names the port number`},
	"old-port":      {traits: []trait{numbersPorts, keepsTargetPort}, twin: one(numbersPorts), by: "raise spec.size", onNodes: true, finding: "names the port number 8002"},
	"no-target":     {traits: []trait{autoscales, misnamesTarget}, by: "raise spec.size", onNodes: true, finding: "names the StatefulSet fish, which the operator does not make"},
	"overruled":     {traits: []trait{autoscales, fightsAutoscaler}, twin: one(autoscales), by: "raise spec.size", onNodes: true, finding: "is scaled to 4 .* sets it to 3"},
	"no-backend":    {traits: one(routesToNothing), by: "raise spec.size", finding: "names the Service fish-web"},
	"wide-selector": {traits: one(selectsAllTills), by: "add a copy under another name", onNodes: true, finding: "selects by app=till alone"},
	"wide-count":    {traits: one(countsAllTills), by: "add a copy in another namespace", onNodes: true, finding: "status.tills is 2 .* and 4 for its copy"},
	"empty-budget":  {traits: one(budgetsBySettings), by: "add to spec.settings", onNodes: true, finding: "poddisruptionbudgets.* none for this spec"},
	"idle-update":   {traits: one(neverAgrees), by: "raise spec.size", finding: "update of configmaps default/fish that changes nothing"},
	"old-error":     {traits: one(staysDegraded), by: "create before what it needs", finding: `type=Degraded\].status stays "True"`},
	"old-condition": {traits: one(notesExposureOnce), by: "turn off spec.expose.enabled", finding: `type=Exposed\].status stays "False"`},
	"plain-word":    {traits: one(parsesStorage), twin: []trait{}, by: "put a plain word into spec.storage", prepare: addStorage, finding: "cannot parse 'audit'"},
	"one-banner":    {traits: []trait{sharesBanner, watchesOnlyItsOwn}, twin: one(sharesBanner), by: "add a copy, and delete the first", finding: "needs configmaps default/banner too"},
	"own-name":      {traits: one(selectsAllTills), twin: one(tellsReadiness), by: "add a copy under another name", onNodes: true, prepare: mentionName, finding: "selects by app=till alone"},
	"lost-false":    {twin: one(patchesFinalizer), by: "turn off spec.heated", prepare: addHeating, finding: "spec.heated is given as false, and is true"},
	"pruned":        {by: "create", prepare: closeStatus, finding: "sends status.phase"},
	"old-variables": {traits: one(readsSettings), twin: []trait{readsSettings, hashesSettings}, by: "add to spec.settings", onNodes: true, finding: "audita of .* not replaced"},
	"helm-labels":   {traits: one(passesLabelsOn), by: "add the recommended labels", onNodes: true, finding: "does not match template"},
	"behind-a-job":  {traits: []trait{runsJob, neverUpdates, runsNoPods}, twin: []trait{runsJob, runsNoPods}, by: "raise spec.size", onNodes: true, finding: "data.size"},
	"lossy-version": {by: "use each version", prepare: addVersion(false), finding: "as v1beta1 .* spec.settings"},
	"restart":       {by: "upgrade", onNodes: true, prepare: upgradeFrom(labelsPodsByRelease), finding: "spec.template.metadata.labels.release"},
	"frozen":        {by: "upgrade", prepare: requireExpose, finding: "no longer be updated.*spec.expose"},
	"check":         {traits: one(takesOneForAll), by: crashAfterRole, scenario: checkConfigMap, finding: "Check failed"},
	"step":          {traits: one(takesOneForAll), by: crashAfterRole, scenario: readConfigMap, finding: `step 2 \(needsConfigMap\) failed`},
	"invariant":     {traits: one(remakesService), by: failedConfigMap, scenario: keepService, finding: "Always failed", note: "had 2 creates"},
	"chance":        {traits: one(takesOneForAll), by: crashAfterRole, scenario: varyLater, finding: "serviceaccounts default/late is extra"},
}

// excused has operators that would have a finding but for one excuse.
var excused = map[string]toy{
	"refusal":       {traits: one(refusesToShrink), by: "raise spec.size", onNodes: true, note: "a stall only grows"},
	"protection":    {traits: one(protectsItself), by: "delete", note: "a stall that is open stays"},
	"token":         {traits: one(keepsToken), by: "turn off spec.expose.enabled", note: "generated Secrets stay"},
	"direct-race":   {traits: []trait{leavesPod, neverUpdates}, by: "race: miss steps 2-3", onNodes: true, note: "running pods"},
	"application":   {traits: one(waitsForTill), by: "raise spec.size", onNodes: true, note: "while the sample is not ready"},
	"records":       {traits: []trait{recordsChanges, steersRollouts}, by: "raise spec.size", onNodes: true, note: "record"},
	"defaulter":     {traits: []trait{assumesExpose, hasDefaulter}, by: "leave out spec.expose", note: "nil pointer"},
	"validator":     {traits: []trait{neverUpdates, hasValidator}, by: "raise spec.size", note: "might refuse them"},
	"restless":      {traits: one(usesMapOrder), by: "add to spec.settings", onNodes: true, note: "even with nothing to do"},
	"outside":       {traits: one(callsWhenLarge), by: "raise spec.size", note: "a service outside the cluster"},
	"degenerate":    {traits: one(lengthensNames), by: "use the longest name", inASearch: true, note: "must be no more than 63"},
	"no-room":       {traits: one(refusesLarge), by: "set spec.size to its maximum", note: "there is no room"},
	"duration":      {by: "set spec.linger", note: "invalid duration"},
	"deprecated":    {by: "use each version", prepare: addVersion(true), note: "deprecated"},
	"last-error":    {traits: one(notesTrouble), by: failedConfigMap, note: "status.message"},
	"process":       {traits: one(notesProcess), by: "rest", note: "status.checked"},
	"finished":      {traits: []trait{completes, neverUpdates}, by: "raise spec.size", note: "whose work is over"},
	"unplaced":      {traits: []trait{asksTooMuch, neverUpdates}, by: "set spec.size to its maximum", onNodes: true, note: "while pods cannot start", finding: "data.size"},
	"unadmitted":    {traits: one(needsPriority), by: "set spec.size to its maximum", onNodes: true, note: "while pods cannot start"},
	"long-count":    {traits: one(countsUp), by: "raise spec.size"},
	"revisions":     {traits: one(keepsRevisions), by: "raise spec.size", note: "earlier revisions"},
	"old-revision":  {traits: one(keepsRevisions), by: "add to metadata.labels", note: "earlier revisions"},
	"unseen-life":   {traits: one(keepsLedger), by: "race on deletion: miss steps 2-3", note: "fish-ledger is missing"},
	"scripts":       {traits: one(sharesScripts), by: "delete", note: "may be shared"},
	"pause":         {by: "turn on spec.paused", note: "pause"},
	"binding":       {traits: one(bindsOnce), by: "raise spec.size", note: "cannot change roleRef"},
	"released":      {traits: one(releasesService), by: "turn off spec.expose.enabled", note: "on purpose"},
	"left-out":      {traits: one(notesCurrency), by: "leave out spec.settings.CURRENCY", note: "opened-with"},
	"own-mount":     {traits: one(mountsByName), by: "leave out spec.expose", onNodes: true, note: `Not found: "six"`},
	"kept-name":     {traits: one(keepsOpener), by: "leave out spec.settings.CURRENCY", note: "data.name"},
	"in-turn":       {traits: one(updatesInTurn), by: "raise spec.size", note: "fish-back"},
	"blue-green":    {traits: []trait{keepsOldTills, neverReady}, by: "raise spec.size", onNodes: true, note: "while the sample is not ready"},
	"autoscaled":    {traits: one(leavesReplicas), by: "raise spec.size", onNodes: true, note: "autoscaler"},
	"mourning":      {traits: one(mournsDeletion), by: "delete"},
	"pull-policy":   {traits: one(runsLatestWhenLarge), by: "raise spec.size", onNodes: true, note: "imagePullPolicy"},
	"silent-stop":   {traits: one(stopsAtMissingSecret), by: "change spec.storage", prepare: addStorage, note: "cannot use some values"},
	"config-file":   {traits: one(rendersPassword), by: "raise spec.size", onNodes: true},
	"pending":       {traits: []trait{staysPending, neverUpdates}, by: "raise spec.size", note: "phase stays Pending"},
	"bound-input":   {traits: one(claimsWhenLarge), by: "raise spec.size", onNodes: true, prepare: addColdVolume, note: "persistentvolumeclaims"},
	"own-set-up":    {traits: one(signsInAtStart), by: "rest"},
	"own-secret":    {traits: []trait{renewsCertificate, ignoresLogin}, by: "rest"},
	"failed-work":   {traits: []trait{completes, staysFailed}, by: "set spec.size to its maximum", note: "whose work is over"},
	"no-program":    {traits: one(runsProgram), by: "raise spec.size", note: "a program from its image"},
	"unused-map":    {traits: one(restsOnceOpen), by: "delete configmaps default/fish"},
	"lost-at-end":   {traits: []trait{restsOnceOpen, completes}, by: "delete services default/fish", note: "whose work is over"},
	"one-pitch":     {traits: []trait{ownsPitch, trustsAnyChild}, by: "add a copy under another name", note: "cannot have .*pitch.*Ready=False"},
	"job-input":     {traits: []trait{runsJob, sweepsBySettings, neverUpdates, runsNoPods}, by: "raise spec.size", onNodes: true, note: "running pods and Jobs"},
	"halfway":       {traits: one(stopsHalfway), by: "raise spec.size", note: "while the sample is not ready"},
	"hashed":        {traits: one(keepsHashedCopies), by: "raise spec.size", note: "earlier revisions"},
	"seen-version":  {traits: one(labelsByVersion), by: "rest"},
	"lost-password": {traits: one(checksPassword), by: "edit secrets default/fish", note: "password is damaged"},
	"signing-off":   {traits: one(signsOff), by: "delete", onNodes: true, note: "while pods cannot start"},
	"range":         {traits: one(asksForRange), by: "create"},
	"repaired":      {traits: one(stampsAtStart), by: "delete configmaps default/fish"},
	"bad-storage":   {traits: one(dropsBadStorage), by: "put a plain word into spec.storage", prepare: addStorage, note: "services default/fish is extra"},
	"pod-wait":      {traits: one(waitsForPods), by: "raise spec.size", onNodes: true},
}

// twinOf names the saved runs of a correct operator in the same case.
func twinOf(t toy) string { return "correct-" + kube.Slug(t.by, 40) }

// allToys has the faulty, the excused and the correct operators.
func allToys() map[string]toy {
	all := maps.Clone(excused)
	for name, t := range faulty {
		all[name] = t
		twin := toy{by: t.by, onNodes: t.onNodes || all[twinOf(t)].onNodes}
		switch {
		case t.twin != nil:
			all["correct-"+name] = toy{traits: t.twin, by: t.by, onNodes: t.onNodes, prepare: t.prepare, note: t.note}
			continue
		case t.by == "set spec.discount":
			twin.prepare = addDiscount
		case twin.onNodes:
			twin.traits = one(tellsReadiness)
		case t.by == "use each version":
			twin.prepare = addFullVersion
		}
		if t.by == "upgrade" {
			twin.prepare = upgradeFrom(tellsReadiness)
		}
		all[twinOf(t)] = twin
	}
	return all
}

func specOf(v *apiextensionsv1.CustomResourceDefinitionVersion) map[string]apiextensionsv1.JSONSchemaProps {
	return v.Schema.OpenAPIV3Schema.Properties["spec"].Properties
}

func install(t *testing.T, c *cluster.Cluster, crd *apiextensionsv1.CustomResourceDefinition) {
	NewWithT(t).Expect(c.InstallCRDs(t.Context(), crdinstall.Objects(crd))).To(Succeed())
}

func addDiscount(t *testing.T, c *cluster.Cluster, _ *audit.Config) {
	crd := stallCRD()
	specOf(&crd.Spec.Versions[0])["discount"] = apiextensionsv1.JSONSchemaProps{Type: "integer"}
	install(t, c, crd)
}

// mentionName has the spec contain the name that the stall and its children have.
func mentionName(_ *testing.T, _ *cluster.Cluster, cfg *audit.Config) {
	cfg.Objects[0].(*Stall).Spec.Settings["SELLS"] = fish.Name
}

func addHeating(t *testing.T, c *cluster.Cluster, _ *audit.Config) {
	crd := stallCRD()
	specOf(&crd.Spec.Versions[0])["heated"] = apiextensionsv1.JSONSchemaProps{Type: "boolean", Default: &apiextensionsv1.JSON{Raw: []byte("true")}}
	install(t, c, crd)
}

// closeStatus leaves the status no other field than observedGeneration.
func closeStatus(t *testing.T, c *cluster.Cluster, _ *audit.Config) {
	crd := stallCRD()
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["status"] = apiextensionsv1.JSONSchemaProps{
		Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{"observedGeneration": {Type: "integer"}},
	}
	install(t, c, crd)
}

func addColdVolume(_ *testing.T, _ *cluster.Cluster, cfg *audit.Config) {
	cfg.Objects = append(cfg.Objects, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "cellar"}, Spec: corev1.PersistentVolumeSpec{
		StorageClassName: "cold", AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
		PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/cellar"}},
	}})
}

func addStorage(t *testing.T, c *cluster.Cluster, cfg *audit.Config) {
	crd := stallCRD()
	specOf(&crd.Spec.Versions[0])["storage"] = apiextensionsv1.JSONSchemaProps{Type: "string"}
	install(t, c, crd)
	cfg.Objects[0].(*Stall).Spec.Storage = "1Gi"
}

// addPlacement adds two fields for pods. They stand beside a switch that is off, so only the one can show that the other should work.
func addPlacement(t *testing.T, c *cluster.Cluster, _ *audit.Config) {
	crd, text := stallCRD(), apiextensionsv1.JSONSchemaProps{Type: "string"}
	spec := specOf(&crd.Spec.Versions[0])
	spec["nodeSelector"] = spec["settings"]
	spec["tolerations"] = apiextensionsv1.JSONSchemaProps{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &apiextensionsv1.JSONSchemaProps{
		Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{"key": text, "operator": text, "effect": text, "tolerationSeconds": {Type: "integer"}},
	}}}
	install(t, c, crd)
}

// withOldVersion returns the CRD with a second version, and that.
func withOldVersion() (*apiextensionsv1.CustomResourceDefinition, *apiextensionsv1.CustomResourceDefinitionVersion) {
	crd := stallCRD()
	crd.Spec.Versions = append(crd.Spec.Versions, *crd.Spec.Versions[0].DeepCopy())
	old := &crd.Spec.Versions[1]
	old.Name, old.Storage = "v1beta1", false
	return crd, old
}

func addFullVersion(t *testing.T, c *cluster.Cluster, _ *audit.Config) {
	crd, _ := withOldVersion()
	install(t, c, crd)
}

// addVersion adds a version that lacks a field.
func addVersion(deprecated bool) func(*testing.T, *cluster.Cluster, *audit.Config) {
	return func(t *testing.T, c *cluster.Cluster, _ *audit.Config) {
		crd, old := withOldVersion()
		old.Deprecated = deprecated
		delete(specOf(old), "settings")
		install(t, c, crd)
	}
}

func upgradeFrom(traits ...trait) func(*testing.T, *cluster.Cluster, *audit.Config) {
	return func(_ *testing.T, _ *cluster.Cluster, cfg *audit.Config) {
		cfg.Previous = &audit.Release{Operator: keeperWith(traits...)}
	}
}

// requireExpose has the new CRD require a field that the old one lacked.
func requireExpose(t *testing.T, c *cluster.Cluster, cfg *audit.Config) {
	old, current := stallCRD(), stallCRD()
	delete(specOf(&old.Spec.Versions[0]), "expose")
	spec := current.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"]
	spec.Required = append(spec.Required, "expose")
	current.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"] = spec
	install(t, c, current)
	cfg.Previous = &audit.Release{Operator: keeperWith(runsNoPods), CRDs: []crdinstall.Source{crdinstall.Objects(old)}}
}

var fish = client.ObjectKey{Namespace: "default", Name: "fish"}

func createSamples(ctx context.Context, cl client.Client) (err error) {
	for _, o := range slices.Backward(auditOf().Objects) {
		o.SetNamespace(fish.Namespace)
		err = errors.Join(err, cl.Create(ctx, o))
	}
	return err
}

func needsConfigMap(ctx context.Context, cl client.Client) error {
	return cl.Get(ctx, fish, &corev1.ConfigMap{})
}

func checkConfigMap(s *explore.Scenario) { s.Check = needsConfigMap }

func readConfigMap(s *explore.Scenario) { s.Steps = append(s.Steps, needsConfigMap) }

// keepService wants a Service that has been there to stay.
func keepService(s *explore.Scenario) {
	var seen atomic.Bool
	s.BeforeRun = func(context.Context) error {
		seen.Store(false)
		return nil
	}
	s.Always = func(ctx context.Context, r client.Reader) error {
		if exists := r.Get(ctx, fish, &corev1.Service{}) == nil; seen.Swap(exists) && !exists {
			return errors.New("the Service has gone")
		}
		return nil
	}
}

// varyLater makes one more object in the sixth run, which is an undisturbed one that confirms the race.
func varyLater(s *explore.Scenario) {
	runs := 0
	s.Steps = append(s.Steps, func(ctx context.Context, cl client.Client) error {
		if runs++; runs != 6 {
			return nil
		}
		return cl.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: fish.Namespace, Name: "late"}})
	})
}

func says(text string) OmegaMatcher {
	return WithTransform(func(f explore.Finding) string { return strings.Join(f.Differences, "\n") }, MatchRegexp(text))
}

// check asserts what the toy must show.
func (want toy) check(g *WithT, r *explore.Report) {
	told := r.Terminal() + fmt.Sprint(r.Notes)
	g.Expect(r.Unconfirmed).To(BeEmpty(), told)
	switch {
	case want.finding == "":
		g.Expect(r.Findings).To(BeEmpty(), told)
	case want.second != "":
		g.Expect(r.Findings).To(ConsistOf(says(want.finding), says(want.second)), told)
	case want.scenario != nil:
		g.Expect(r.Findings).To(ContainElement(says(want.finding)), told)
	default:
		g.Expect(r.Findings).To(ConsistOf(says(want.finding)), told)
	}
	if want.note != "" {
		g.Expect(r.Notes).To(ContainElement(says(want.note)), told)
	} else if want.finding == "" {
		g.Expect(r).To(And(HaveField("Notes", BeEmpty()), HaveField("NotTriggered", 0)), told)
	}
}

func savedFile(name string) string { return filepath.Join("testdata", name+evidence.Extension) }

// judgeSaved returns the report of a toy's saved runs.
func (want toy) judgeSaved(t *testing.T, file string) *explore.Report {
	e, err := evidence.Load(file)
	NewWithT(t).Expect(err).To(Succeed())
	e.Replayed = !want.inASearch
	r := search.Judge(report.WithPages(t.Context(), t.TempDir()), e)
	NewWithT(t).Expect(e.Missing).To(BeEmpty(), "save the runs anew, as CONTRIBUTING.md says")
	return r
}

// The soak plays the toys, and judges what that saves. With SAVE_TOYS set, those runs replace the ones in testdata.
// If it is "missing", only the toys that have none are played.
func TestToysOnACluster(t *testing.T) {
	if !testkit.Soaking() && os.Getenv("SAVE_TOYS") == "" {
		t.Skip("their saved runs are judged instead")
	}
	t.Parallel()
	for name, want := range allToys() {
		t.Run(name, func(t *testing.T) {
			if _, err := os.Stat(savedFile(name)); err == nil && os.Getenv("SAVE_TOYS") == "missing" {
				t.Skip("its runs are saved")
			}
			from, traits := nodePool, want.traits
			if !want.onNodes {
				from, traits = pool, append(slices.Clone(traits), runsNoPods)
			}
			g, c := borrow(t, from)
			variables, err := settings.Read()
			g.Expect(err).To(Succeed())
			variables.Runs = t.TempDir()
			ctx, cfg := report.WithPages(settings.With(t.Context(), variables), t.TempDir()), auditOf(traits...)
			cfg.Replay = "Stall fish: " + want.by
			if want.prepare != nil {
				want.prepare(t, c, &cfg)
			}
			var live *explore.Report
			if want.scenario != nil {
				s := explore.Scenario{Operator: cfg.Operator, Steps: []explore.Step{createSamples}, Replay: strings.TrimPrefix(want.by, "race: ")}
				want.scenario(&s)
				live, err = explore.Run(ctx, c, s)
			} else {
				live, err = audit.Run(ctx, c, cfg)
			}
			g.Expect(err).To(Succeed(), live.Terminal())
			if !want.inASearch {
				want.check(g, live)
			}
			files, _ := filepath.Glob(filepath.Join(variables.Runs, "*"))
			g.Expect(files).To(HaveLen(1))
			want.check(g, want.judgeSaved(t, files[0]))
			if os.Getenv("SAVE_TOYS") != "" {
				keep(g, files[0], savedFile(name))
			}
		})
	}
}

// keep copies saved runs, with their source files named from the repository's root.
func keep(g *WithT, from, to string) {
	e, err := evidence.Load(from)
	g.Expect(err).To(Succeed())
	data, err := json.Marshal(e)
	root, missing := filepath.Abs("../..")
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, unwritten := w.Write(bytes.ReplaceAll(data, []byte(root+"/"), nil))
	g.Expect(errors.Join(err, missing, unwritten, w.Close(), os.WriteFile(to, packed.Bytes(), 0o644))).To(Succeed())
}

// Each rule has a saved run that it flags and a twin that it spares. Each excuse has a finding that it excuses, and one of the same rules that it does not.
func TestSavedRuns(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	flagged, unexcused, applied := sets.New[string](), sets.New[string](), sets.New[string]()
	t.Run("toys", func(t *testing.T) {
		for name, want := range allToys() {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				r := want.judgeSaved(t, savedFile(name))
				want.check(NewWithT(t), r)
				mu.Lock()
				defer mu.Unlock()
				for _, f := range slices.Concat(r.Findings, r.Notes) {
					applied.Insert(f.Excuse)
					for _, id := range f.Accept {
						rule, _, _ := strings.Cut(id, " ")
						if flagged.Insert(rule); f.Excuse == "" {
							unexcused.Insert(rule)
						}
					}
				}
			})
		}
	})
	g := NewWithT(t)
	for _, rule := range rules.All {
		g.Expect(sets.List(flagged)).To(ContainElement(rule.Name))
	}
	for _, excuse := range excuses.All {
		g.Expect(sets.List(applied)).To(ContainElement(excuse.Name))
		g.Expect(slices.ContainsFunc(excuse.Rules, func(rule *rules.Rule) bool { return unexcused.Has(rule.Name) })).To(BeTrue(), excuse.Name)
	}
}

// asTwoCases loads the saved runs of two toys as if they were different cases of one audit.
func asTwoCases(g *WithT, toy, otherToy string) (first, second *evidence.Evidence) {
	first, err := evidence.Load(savedFile(toy))
	second, alsoErr := evidence.Load(savedFile(otherToy))
	g.Expect(errors.Join(err, alsoErr)).To(Succeed())
	second.Case.Name = "Stall fish: set spec.linger"
	return first, second
}

func TestWhatOneVersionLosesIsOneFinding(t *testing.T) {
	g := NewWithT(t)
	first, second := asTwoCases(g, "lossy-version", "lossy-version")
	for _, runs := range second.Runs {
		for _, r := range runs {
			for _, loss := range r.Steps[r.Last()].Losses {
				for i := range loss.Fields {
					loss.Fields[i].Path = "spec.linger"
				}
			}
		}
	}
	r := search.Judge(report.WithPages(t.Context(), t.TempDir()), first, second)
	g.Expect(r.Findings).To(ConsistOf(And(says("spec.settings"), says("spec.linger"))))
}

func TestWhatOneLineGetsWrongForTwoKindsIsOneFinding(t *testing.T) {
	g := NewWithT(t)
	first, err := evidence.Load(savedFile("merged-keys"))
	data, unwritten := json.Marshal(first)
	second := &evidence.Evidence{}
	g.Expect(errors.Join(err, unwritten, kjson.Unmarshal(bytes.ReplaceAll(data, []byte("Stall"), []byte("Cart")), second))).To(Succeed())
	r := search.Judge(report.WithPages(t.Context(), t.TempDir()), first, second)
	g.Expect(r.Findings).To(ConsistOf(HaveField("Accept", ContainElements(ContainSubstring(" Stall "), ContainSubstring(" Cart ")))))
}

// The two toys must be saved together, since their runs name one line of code.
func TestWhatTwoEditsOfOneFieldLeaveBehindIsOneFinding(t *testing.T) {
	g := NewWithT(t)
	first, second := asTwoCases(g, "old-sign", "old-banner")
	r := search.Judge(report.WithPages(t.Context(), t.TempDir()), first, second)
	g.Expect(r.Findings).To(ConsistOf(HaveField("Accept", HaveLen(2))))
}

func TestADialThatNeedsNoSampleDoesNotMakeOneUnready(t *testing.T) {
	g := NewWithT(t)
	e, err := evidence.Load(savedFile("stale-child"))
	g.Expect(err).To(Succeed())
	plain := e.Plain().Run
	dial := func(step int) {
		plain.Own(plain.During(step))[0].Mark = &history.Mark{Kind: history.DialRefused, Text: "updates.example.com:443"}
	}
	dial(e.Case.Sample.CreateStep())
	g.Expect(e.Unready()).To(ContainSubstring("updates.example.com"))
	dial(0)
	g.Expect(e.Unready()).To(BeEmpty())
}

func TestThreeKindsOfChildThatNobodyWatchesAreOneFinding(t *testing.T) {
	g := NewWithT(t)
	var cases []*evidence.Evidence
	for i, resource := range []string{"configmaps", "services", "secrets"} {
		e, err := evidence.Load(savedFile("unwatched"))
		g.Expect(err).To(Succeed())
		for _, r := range e.Runs[e.Case.Plan.String()] {
			r.Steps[3].Target.Resource = resource
		}
		e.Case.Name += resource
		cases = append(cases, e)
		r := search.Judge(report.WithPages(t.Context(), t.TempDir()), cases...)
		if i < 2 {
			g.Expect(r.Findings).To(HaveLen(i + 1))
		} else {
			g.Expect(r.Findings).To(ConsistOf(And(HaveField("Accept", HaveLen(3)), HaveField("Headline", HaveSuffix("likewise for 2 other kinds of child")))))
		}
	}
}

func TestTheHeadlineOfAPanicHasItsLine(t *testing.T) {
	r := faulty["nil"].judgeSaved(t, savedFile("nil"))
	NewWithT(t).Expect(r.Findings).To(ConsistOf(HaveField("Headline", MatchRegexp(`^The operator panics at operator_test.go:\d+: invalid memory`))))
}

func TestARetryForTheSpecBeforeIsNotHeldAgainstAChange(t *testing.T) {
	g := NewWithT(t)
	e, err := evidence.Load(savedFile("two-bounds"))
	g.Expect(err).To(Succeed())
	// The step that takes the change back now begins before the last retry of the step before it.
	const back = 4
	x := e.First(e.Plans()[0])
	lastRetry := x.Failing(back - 1)[0].Began
	x.Run.Steps[back-1].Ended, x.Run.Steps[back].Began = lastRetry-1, lastRetry-1
	g.Expect(x.RefusedWrites(back - 1)).To(HaveLen(1))
	g.Expect(x.RefusedWrites(back)).To(BeEmpty())
}

// The two toys must be saved together, since their runs name one line of code.
func TestWhatOneLineWritesToAStatusAtRestIsOneFinding(t *testing.T) {
	g := NewWithT(t)
	first, second := asTwoCases(g, "stamp", "stamps")
	r := search.Judge(report.WithPages(t.Context(), t.TempDir()), first, second)
	g.Expect(r.Findings).To(ConsistOf(HaveField("Accept", ContainElements(ContainSubstring("type=Reconciled"), ContainSubstring("type=Ready")))))
}

func TestTheHeadlineOfADeadInformerNamesTheHarm(t *testing.T) {
	e, err := evidence.Load(savedFile("duration"))
	NewWithT(t).Expect(err).To(Succeed())
	NewWithT(t).Expect(rules.Judge(e.First(e.Plans()[0]))).To(ConsistOf(HaveField("Headline", ContainSubstring("cannot decode"))))
}

func TestTheOrderOfACustomResourcesFaultsDoesNotChangeAFinding(t *testing.T) {
	g, ids := NewWithT(t), sets.New[string]()
	for _, faults := range []string{"spec.a: Required value, spec.b: Required value", "spec.b: Required value, spec.a: Required value"} {
		e, err := evidence.Load(savedFile("two-bounds"))
		g.Expect(err).To(Succeed())
		x := e.First(e.Plans()[0])
		refused := x.RefusedWrites(2)[0].Request
		refused.Resource, refused.Message = "carts.market.example.com", `Cart "fish" is invalid: [`+faults+"]"
		ids.Insert(rules.Troubles(x, 2)[0].ID())
	}
	g.Expect(sets.List(ids)).To(ConsistOf(HaveSuffix(" spec.a")))
}
