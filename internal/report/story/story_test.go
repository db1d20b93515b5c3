package story

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/testkit/script"
)

const widget, pod = "Widget ns/a", "Pod ns/a-0"

var (
	test, operator, system = script.Test, script.Operator, script.System
	success                = history.Result{}
	owned                  = script.OwnedBy(widget)
)

func toStatus(r *history.Request) { r.Subresource = "status" }

// begun has a widget, and a reconcile that has made its pod.
func begun() *script.Script {
	s := script.New()
	s.Write(test, "create", widget, "spec: {size: 1}")
	s.Reconcile(widget, s.Event(history.Enqueued), success, func() { s.Write(operator, "create", pod, owned) })
	return s
}

// resized changes the widget, and calls body in the reconcile that follows.
func resized(s *script.Script, result history.Result, body func()) history.Seq {
	s.Write(test, "update", widget, "spec: {size: 2}")
	return s.Reconcile(widget, s.Event(history.Enqueued), result, body)
}

// expired gives the widget a time, and has the reconcile that follows delete its pod.
func expired(s *script.Script, done time.Time, lead time.Duration) {
	s.Write(test, "update", widget, fmt.Sprintf("spec: {size: 1}, status: {done: %q}", done.Format(time.RFC3339)), toStatus)
	s.Reconcile(widget, s.Event(history.Enqueued), history.Result{Lead: lead}, func() { s.Write(operator, "delete", pod, "") })
}

func tell(s *script.Script) []string { return New(s.Records()).Tell(Options{}).Lines }

func TestStoryOfACorrectOperator(t *testing.T) {
	s := begun()
	s.Write(system, "patch", pod, owned+", status: {phase: Running}")
	s.Reconcile(widget, s.Event(history.Enqueued), success, func() {
		s.Write(operator, "update", widget, `spec: {size: 1}, status: {ready: 1, conditions: [{type: Ready, status: "True", reason: Fine}]}`, toStatus)
	})
	s.Event(history.Filtered)
	for range 3 {
		s.Reconcile(widget, 0, history.Result{RequeueAfter: time.Hour}, func() { s.Say("resting") })
	}
	s.Write(test, "delete", widget, "") // deferred
	NewWithT(t).Expect(strings.Join(tell(s), "\n")).To(Equal(`no cause was found; the operator last wrote Widget ns/a, whose last changes are:
  the test created Widget ns/a at shop_test.go:10
  controller widget for ns/a updated the status of Widget ns/a (status.conditions[type=Ready].status: (none) -> "True", status.ready: (none) -> 1) at shop.go:20
last in cluster "main", the test created Widget ns/a at shop_test.go:10
  controller widget for ns/a, as Widget a was created: created Pod a-0 at shop.go:20; succeeded
  meanwhile kube-controller-manager changed pods
  controller widget for ns/a, as Pod a-0 changed: updated the status of Widget a (status.conditions[type=Ready].status: (none) -> "True", status.ready: (none) -> 1) at shop.go:20; succeeded
  controller widget for ns/a: changed nothing; asked to run again in 1h0m0s (the last of 3 that changed nothing)
the test's objects:
  Widget ns/a: Ready=True (Fine), ready=1
    Pod a-0: phase=Running
why nothing more happens:
  controller widget for ns/a waits for a timer that is due in 1h0m0s, which FastForward fires; it last logged: resting`))
}

// failOther adds a widget that has nothing to do with the first, and whose reconcile fails.
func failOther(s *script.Script) {
	s.Write(test, "create", "Widget ns/b", "")
	s.Reconcile("Widget ns/b", s.Event(history.Enqueued), history.Result{Error: "theirs"}, nil)
}

func TestWithoutACauseTheStoryOpensWithWhatTheTestRead(t *testing.T) {
	s := begun()
	failOther(s)
	s.Request(test, "get", pod)
	NewWithT(t).Expect(strings.Join(tell(s), "\n")).To(And(HavePrefix(`no cause was found; the test last read Pod ns/a-0, whose last changes are:
  controller widget for ns/a created Pod ns/a-0 at shop.go:20
`), ContainSubstring("why nothing more happens:\n  controller widget for ns/b failed once")))
}

// Each key matches the headline, and the evidence in the next line.
func TestLikeliestCause(t *testing.T) {
	podRuns := func(s *script.Script) { s.Write(system, "patch", pod, owned+", status: {phase: Running}") }
	conflict := func(r *history.Request) {
		script.Refused(http.StatusConflict, "Conflict", "modified")(r)
		r.Expected = 1
	}
	for want, play := range map[string]func(*script.Script){
		`^controller widget does not watch pods\n.*"Running"\) after the last reconcile of controller widget for ns/a`: podRuns,
		`^a predicate of controller widget dropped the event for Widget ns/a\n`: func(s *script.Script) {
			s.Write(test, "update", widget, "spec: {size: 2}")
			s.Event(history.Filtered)
		},
		`found no key for Pod ns/a-0\n.*it is owned by Gadget a of v1`: func(s *script.Script) {
			s.Write(system, "patch", pod, script.OwnedBy("Gadget ns/a"))
			s.Event(history.Unmapped)
		},
		"the cache's selector leaves the object out": func(s *script.Script) { s.Write(test, "update", widget, "spec: {size: 2}") },
		`^no controller watches gadgets\n`:           func(s *script.Script) { s.Write(test, "create", "Gadget ns/b", "") },
		"controller widget for ns/a failed 2 times: the hinge is stuck": func(s *script.Script) {
			stuck := history.Result{Error: "the hinge is stuck"}
			s.Reconcile(widget, resized(s, stuck, nil), stuck, nil)
		},
		"panicked once: panic: boom": func(s *script.Script) {
			s.Reconcile(widget, resized(s, history.Result{Error: "panic: boom"}, nil), success, nil)
		},
		`^RBAC does not let the operator delete pods.*\n  controller widget for ns/a tried to delete Pod ns/a-0 at shop.go:20`: func(s *script.Script) {
			resized(s, success, func() { s.Request(operator, "delete", pod, script.Refused(403, "Forbidden", `User "u" cannot delete`)) })
		},
		`\(Unprocessable Entity\), and the reconcile did not return that error: bad image\n`: func(s *script.Script) {
			resized(s, success, func() { s.Request(operator, "update", pod, script.Refused(422, "Invalid", "bad image")) })
		},
		`^the server dropped spec.colour, .*\n  the test sent spec.colour`: func(s *script.Script) {
			s.Write(test, "update", widget, "spec: {size: 1}", func(r *history.Request) { r.Warnings = []string{`unknown field "spec.colour"`} })
		},
		`dropped status.ready, .*\n  controller widget for ns/a sent status.ready = 2 when it asked to update Widget ns/a at shop.go:20`: func(s *script.Script) {
			resized(s, success, func() {
				s.Write(operator, "update", widget, "spec: {size: 2}", func(r *history.Request) {
					r.Body = script.Encode(widget, "spec: {size: 2}, status: {ready: 2, idle: 0, took: 0s}")
				})
			})
		},
		"Pod ns/a-0 cannot be scheduled: no room": func(s *script.Script) {
			s.Write(system, "patch", pod, owned+`, status: {conditions: [{type: PodScheduled, status: "False", message: no room}]}`)
			s.Reconcile(widget, s.Event(history.Enqueued), success, nil)
		},
		"read an outdated version of pods in ns from its cache": func(s *script.Script) {
			s.Reconcile(widget, 0, success, func() {
				s.Request(operator, "list", "Pod ns/", func(r *history.Request) { r.Cached = true })
				s.Write(operator, "create", "Pod ns/a-1", owned)
			})
		},
		`^the test wrote an outdated version .*\n  after that version was read, controller widget for ns/a updated the status`: func(s *script.Script) {
			s.Reconcile(widget, 0, success, func() { s.Write(operator, "update", widget, "spec: {size: 1}, status: {ready: 1}", toStatus) })
			s.Request(test, "update", widget, conflict)
		},
		"was still at work on the step before": func(s *script.Script) {
			s.Reconcile(widget, 0, success, func() {
				s.Request(test, "get", pod)
				s.Write(test, "delete", pod, "")
				s.Event(history.Enqueued)
				s.Write(operator, "create", "Service ns/a", owned)
			})
			s.Request(test, "get", pod)
		},
		"the test read Widget ns/a without a Settle": func(s *script.Script) {
			s.Request(test, "get", widget)
			s.Reconcile(widget, 0, success, func() { s.Write(operator, "update", widget, "spec: {size: 1}, status: {ready: 1}", toStatus) })
		},
		`^shop wrote Service ns/a after Settle had returned\n.* created Service ns/a at shop.go:20, and no event or timer had asked`: func(s *script.Script) {
			s.Mark(test, history.Settled, "")
			s.Write(operator, "create", "Service ns/a", owned)
		},
		"^no reconcile had asked for a RequeueAfter": func(s *script.Script) { s.Mark(test, history.Call, "fast-forwarding") },
		`still waits for 59m59s after the FastForward\n.*testhook.Clock`: func(s *script.Script) {
			resized(s, history.Result{RequeueAfter: time.Hour}, nil)
			s.Mark(test, history.Call, "fast-forwarding")
			s.Reconcile(widget, s.Event(history.Enqueued), history.Result{RequeueAfter: time.Hour - time.Second}, nil)
		},
		`^status.done of Widget ns/a is from the real clock, and testhook.Clock is 1h0m0s ahead\n.* deleted Pod`: func(s *script.Script) {
			expired(s, time.Now(), time.Hour)
		},
		"this cluster runs no garbage collector": func(s *script.Script) {
			s.Write(test, "delete", widget, "")
			s.Reconcile(widget, s.Event(history.Enqueued), success, nil)
			s.Request(test, "get", pod)
		},
		`waits for its finalizers \[shop\]\n.* updated Widget ns/a \(changed nothing\) at shop.go:20`: func(s *script.Script) {
			const deleted = "metadata: {deletionTimestamp: now, finalizers: [shop]}"
			s.Write(test, "update", widget, deleted)
			s.Reconcile(widget, s.Event(history.Enqueued), success, func() { s.Write(operator, "update", widget, deleted) })
		},
		`^controller widget for ns/a reported status.ready before it wrote Service ns/a\n`: func(s *script.Script) {
			resized(s, success, func() {
				s.Write(operator, "update", widget, "spec: {size: 2}, status: {ready: 2}", toStatus)
				s.Request(test, "get", widget)
				s.Request(test, "get", "Service ns/a", script.Refused(404, "NotFound", ""))
				s.Write(operator, "create", "Service ns/a", owned)
			})
		},
		`^the handler of controller widget could not list widgets: no index\n`: func(s *script.Script) {
			s.Write(test, "create", "Secret ns/b", "")
			s.Request(operator, "list", "Widget ns/", script.Refused(0, "", "no index"), func(r *history.Request) { r.Cached = true })
			s.Event(history.Unmapped)
		},
		"^controller widget for ns/b failed once": func(s *script.Script) { // nothing shows whose job a missing object is
			failOther(s)
			s.Request(test, "get", "Service ns/missing", script.Refused(404, "NotFound", ""))
		},
		"^controller widget for ns/a failed once": func(s *script.Script) {
			resized(s, history.Result{Error: "ours"}, nil)
			failOther(s)
			s.Request(test, "get", pod)
		},
	} {
		s := begun()
		play(s)
		lines := tell(s)
		g, all := NewWithT(t), strings.Join(lines, "\n")
		g.Expect(lines[0]).To(HavePrefix("likeliest cause: "), all)
		g.Expect(len(lines[0])).To(BeNumerically("<=", 150), all)
		g.Expect(strings.TrimPrefix(lines[0], "likeliest cause: ")+"\n"+lines[1]).To(MatchRegexp(want), all)
	}
}

func TestOrdinaryHabitsAreNoCause(t *testing.T) {
	for name, play := range map[string]func(*script.Script){
		"an error that has passed": func(s *script.Script) {
			s.Reconcile(widget, resized(s, history.Result{Error: "once"}, nil), success, nil)
		},
		"a create that meets its object": func(s *script.Script) {
			resized(s, success, func() { s.Request(operator, "create", pod, script.Refused(409, "AlreadyExists", "exists")) })
		},
		"a write after Settle, for a timer": func(s *script.Script) {
			due := resized(s, history.Result{RequeueAfter: time.Second}, nil)
			s.Mark(test, history.Settled, "")
			s.Reconcile(widget, due, success, func() { s.Write(operator, "create", "Service ns/a", owned) })
		},
		"a status that is written properly after all": func(s *script.Script) {
			resized(s, success, func() {
				s.Write(operator, "update", widget, "spec: {size: 2}", func(r *history.Request) { r.Body = script.Encode(widget, "spec: {size: 2}, status: {ready: 2}") })
				s.Write(operator, "update", widget, "spec: {size: 2}, status: {ready: 2}", toStatus)
			})
		},
		"a status of Go's zero values": func(s *script.Script) {
			s.Write(test, "update", widget, "spec: {size: 2}", func(r *history.Request) { r.Body = script.Encode(widget, "spec: {size: 2}, status: {took: 0s}") })
			s.Reconcile(widget, s.Event(history.Enqueued), success, nil)
		},
		"an orphan that the test has not looked for": func(s *script.Script) {
			s.Write(test, "delete", widget, "")
			s.Reconcile(widget, s.Event(history.Enqueued), success, nil)
			s.Request(test, "get", widget, script.Refused(404, "NotFound", ""))
		},
		"the real time, for an operator that reads no other clock": func(s *script.Script) { expired(s, time.Now(), 0) },
		"a time from the operator's own clock":                     func(s *script.Script) { expired(s, time.Now().Add(time.Hour), time.Hour) },
		"trouble before a Reset": func(s *script.Script) {
			resized(s, history.Result{Error: "old"}, nil)
			s.Add(history.Record{Mark: &history.Mark{Kind: history.ResetEnded, Revision: 3}})
		},
	} {
		s := begun()
		play(s)
		NewWithT(t).Expect(tell(s)).NotTo(ContainElement(HavePrefix("likeliest")), name)
	}
}

func TestMissingWatchOfAnotherProcess(t *testing.T) {
	for watched, matcher := range map[string]OmegaMatcher{"Widget ": HaveSuffix("shop does not watch pods"), "Pod ": Not(HavePrefix("likeliest"))} {
		s := script.New()
		s.Request(operator, "watch", watched)
		s.Write(test, "create", widget, "")
		s.Reconcile(widget, 0, success, func() { s.Write(operator, "create", pod, owned) }) // as the agent reports it, without events
		s.Write(system, "patch", pod, owned+", status: {phase: Running}")
		NewWithT(t).Expect(tell(s)[0]).To(matcher)
	}
}

func TestWhatAnEarlierTestHasLeftDecidesNothing(t *testing.T) {
	s := script.New()
	s.Request(operator, "patch", "Gadget ns/old", func(r *history.Request) { r.Kind = "PartialObjectMetadata" })
	s.Write(test, "create", "Gadget ns/b", "")
	NewWithT(t).Expect(strings.Join(tell(s), "\n")).To(And(ContainSubstring("the test created Gadget ns/b"), Not(ContainSubstring("no controller watches"))))
}

func TestAReconcileThatOutlastsItsOperatorDoesNotMakeThatRun(t *testing.T) {
	s := script.New()
	s.Mark(operator, history.Started, "")
	s.Mark(operator, history.Stopped, "")
	s.Reconcile(widget, 0, success, nil)
	s.Write(test, "create", "Gadget ns/b", "")
	NewWithT(t).Expect(strings.Join(tell(s), "\n")).To(And(ContainSubstring("the test created Gadget ns/b"), Not(ContainSubstring("no controller watches"))))
}

func TestErrorIsSaidOnce(t *testing.T) {
	g, s := NewWithT(t), begun()
	const message = `pods is forbidden: User "u" cannot delete it`
	failed := history.Result{Error: "tidying: " + message}
	denied := func() { s.Request(operator, "delete", pod, script.Refused(403, "Forbidden", message)) }
	for last, i := resized(s, failed, denied), 0; i < 29; i++ {
		last = s.Reconcile(widget, last, failed, denied)
	}
	text := strings.Join(tell(s), "\n")
	g.Expect(strings.Count(text, message)).To(Equal(1), text)
	g.Expect(text).To(ContainSubstring("30 times: controller widget"))
	g.Expect(New(s.Records()).Tell(Options{Said: []string{"settling: " + failed.Error}}).Lines).NotTo(ContainElement(ContainSubstring(message)))
}

func TestWriteThatChangedNothingGetsNoCreditForAConcurrentOne(t *testing.T) {
	s := begun()
	began := history.Now()
	s.Write(system, "update", pod, owned+", status: {phase: Running}", func(r *history.Request) {
		r.Expected = 2
		// The operator's answer comes first, and has the same revision.
		s.Request(operator, "patch", pod, func(r *history.Request) { r.Began, r.Stored = began, true })
	})
	NewWithT(t).Expect(New(s.Records()).Steps(began, 5)).To(ContainElement("shop patched Pod ns/a-0 (changed nothing) at shop.go:20"))
}

func TestWriteNamesItsClusterAndItsRefusal(t *testing.T) {
	s := begun()
	s.Cluster = "island"
	write := s.Request(operator, "create", pod, script.Refused(409, "AlreadyExists", ""))
	NewWithT(t).Expect(New(s.Records()).Write(write)).To(Equal(`tried to create Pod ns/a-0 in cluster "island" at shop.go:20 (Already Exists)`))
}

func TestStepsHaveWhatLeavesTheCluster(t *testing.T) {
	s := begun()
	began := history.Now()
	s.Reconcile(widget, 0, success, func() {
		s.Cluster = history.StandIn
		s.Request(operator, "get", "", script.Refused(404, "", ""), func(r *history.Request) { r.Object = history.Object{Resource: history.StandIn, Name: "/v1/a"} })
		s.Cluster = "main"
		s.Mark(operator, history.DialRefused, "db:5432")
		s.Mark(operator, history.DialRefused, "db:5432")
	})
	NewWithT(t).Expect(New(s.Records()).Steps(began, 5)).To(HaveExactElements(
		"controller widget for ns/a: called the stand-in to get /v1/a (Not Found); succeeded",
		"2 times: shop was kept from dialing db:5432, for which Hosts names no stand-in"))
}

func TestAnEarlierTestsClusterIsNotCounted(t *testing.T) {
	s := script.New()
	s.Cluster = "island"
	earlier := s.Request(operator, "create", pod)
	s.Cluster = "main"
	s.Write(test, "create", widget, "spec: {size: 1}")
	NewWithT(t).Expect(New(s.Records()).Tell(Options{Since: earlier.Seq}).Lines).To(ContainElement(HavePrefix(`last in cluster "main", the test created Widget ns/a at`)))
}

func TestOtherTestsAreLeftOut(t *testing.T) {
	g, s := NewWithT(t), begun()
	theirs := []*history.Record{s.Write(test, "create", "Namespace theirs", ""), s.Write(test, "create", "Widget ns/theirs", "")}
	s.Reconcile("Widget ns/theirs", s.Event(history.Enqueued), history.Result{Error: "theirs"}, func() { s.Write(operator, "create", "Pod ns/theirs-0", "") })
	s.Write(system, "patch", "Pod ns/theirs-0", `status: {conditions: [{type: PodScheduled, status: "False"}]}`)
	s.Reconcile("Widget theirs/b", 0, history.Result{Error: "theirs"}, nil)
	g.Expect(tell(s)).To(ContainElement(ContainSubstring("theirs")))
	lines := New(s.Records()).Tell(Options{ByOthers: func(r *history.Record) bool { return slices.Contains(theirs, r) }}).Lines
	g.Expect(lines).To(And(ContainElement(ContainSubstring("Pod a-0")), Not(ContainElement(ContainSubstring("theirs")))))
}

func TestSecretsAreHiddenWhereverTheyAppear(t *testing.T) {
	g, s := NewWithT(t), begun()
	data := func(password string) string {
		return fmt.Sprintf("data: {pin: MTIz, type: %s, password: %s}", base64.StdEncoding.EncodeToString([]byte("widget")), base64.StdEncoding.EncodeToString([]byte(password)))
	}
	resized(s, history.Result{Error: "cannot log in with hunter2"}, func() {
		s.Write(operator, "create", "Secret ns/a", data("swordfish"))
		s.Write(operator, "update", "Secret ns/a", data("hunter2"))
		s.Write(operator, "update", pod, owned+", spec: {url: 'db://me:hunter2@host'}")
	})
	text := strings.Join(tell(s), "\n")
	g.Expect(text).To(MatchRegexp(`data.password: \(secret 1\) -> \(secret 4\).*db://me:\(secret 4\)@host`))
	g.Expect(text).To(And(ContainSubstring("controller widget"), Not(MatchRegexp("hunter2|swordfish|aHVudGVyMg|MTIz"))))
}

// Any part of a history can be told, also one whose beginning has been forgotten.
func TestStoryKeepsToItsLimit(t *testing.T) {
	g, random, s := NewWithT(t), rand.New(rand.NewPCG(1, 0)), script.New()
	s.Busy(200)
	for i := range 100 {
		s.Reconcile(fmt.Sprint("Widget ns/w", i%9), 0, history.Result{Error: fmt.Sprint("two\nlines ", i)}, nil)
	}
	g.Expect(tell(s)).To(And(HaveLen(MaxLines), ContainElement(ContainSubstring("more steps")), ContainElement("why nothing more happens:")))
	for range 200 {
		records, limit := slices.DeleteFunc(s.Records(), func(*history.Record) bool { return random.IntN(4) == 0 }), 1+random.IntN(MaxLines)
		records = records[:random.IntN(len(records))]
		story := New(records)
		for _, lines := range [][]string{story.Tell(Options{Lines: limit}).Lines, story.Steps(0, limit)} {
			g.Expect(len(lines)).To(BeNumerically("<=", limit))
			g.Expect(lines).NotTo(ContainElement(ContainSubstring("\n")))
		}
	}
}

func TestAWriteOfTheTestIsToldBeforeWhatItHasCaused(t *testing.T) {
	s := begun()
	began := history.Now()
	s.Write(script.Test, "create", "Widget ns/w", "", func(*history.Request) {
		s.Reconcile("Widget ns/w", s.Event(history.Enqueued), history.Result{}, nil)
	})
	NewWithT(t).Expect(New(s.Records()).Steps(began, 5)).To(HaveExactElements(HavePrefix("the test created"), HavePrefix("controller widget")))
}
