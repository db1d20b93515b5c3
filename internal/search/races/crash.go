package races

import "github.com/steadyenv/steadyenv/fault"

var crash = &disturbance{
	words: "crash after", family: interrupted, form: atWrite,
	propose: atWrites(anyWrite),
	faults: func(at place, _ []string) []fault.Fault {
		return []fault.Fault{at.counted(fault.Crash{Match: at.write})}
	},
	story: func(t told) string {
		if t.next == "" {
			return "The operator crashed after " + t.doing
		}
		return "The operator crashed after " + t.doing + ", before " + t.next
	},
}
