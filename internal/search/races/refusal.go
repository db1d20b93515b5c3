package races

import "github.com/steadyenv/steadyenv/fault"

var refusal = &disturbance{
	words: "fail", family: interrupted, form: atWrite,
	propose: atWrites(anyWrite),
	faults:  func(at place, _ []string) []fault.Fault { return []fault.Fault{at.when(fault.Fail{Times: 1})} },
	story:   func(t told) string { return "The operator got a server error when " + t.doing },
}

// lastingRefusal outlasts the attempts that events and loops within a reconcile bring. Only a retry is then left to make up for it.
var lastingRefusal = &disturbance{
	words: "keep failing", family: interrupted, form: atWrite,
	propose: atWrites(func(s *survey, w write) bool { return s.canHold(w.inStep) && w.nth <= 1 }),
	faults:  func(at place, _ []string) []fault.Fault { return []fault.Fault{at.when(fault.Fail{Match: at.write})} },
	end:     release, pinEnd: "remove the fault once it has been hit a few times",
	story: func(t told) string {
		return "The operator got server errors when " + t.doing + ", until it had only retries left"
	},
}
