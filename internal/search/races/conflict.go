package races

import "github.com/steadyenv/steadyenv/fault"

var conflict = &disturbance{
	words: "conflict on", family: interrupted, form: atWrite,
	propose: atWrites(func(_ *survey, w write) bool { return w.Expected != 0 }),
	faults: func(at place, _ []string) []fault.Fault {
		return []fault.Fault{at.counted(fault.Conflict{Match: at.write, Times: 1})}
	},
	story: func(t told) string { return "The operator got a conflict when " + t.doing },
}
