package races

import "github.com/steadyenv/steadyenv/fault"

func dropReply(at place) fault.Fault {
	return at.counted(fault.DropReply{Match: at.write, Times: 1, OnlyChanges: true})
}

var lostReply = &disturbance{
	words: "lose the reply to", family: interrupted, form: atWrite,
	propose: atWrites(anyWrite),
	faults:  func(at place, _ []string) []fault.Fault { return []fault.Fault{dropReply(at)} },
	story: func(t told) string {
		return "The operator got no answer when " + t.doing + ", although the write was carried out"
	},
}

var lostWithEvents = &disturbance{
	words: "lose the reply and the events of", family: interrupted, form: atWrite,
	propose: atWrites(func(s *survey, w write) bool { return s.canHold(w.inStep) && s.steps[w.inStep].Watched.Has(w.Resource) }),
	faults: func(at place, _ []string) []fault.Fault {
		return []fault.Fault{dropReply(at), at.when(holdEvents(withoutSubresource(at.write.Resource)))}
	},
	end: release, pinEnd: "remove the hold once the operator has tried again",
	story: func(t told) string { return lostReply.story(t) + ", and its cache did not show it yet" },
}
