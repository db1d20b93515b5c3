package agent

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// patch puts code at the beginning of a function, on the line of its brace, so that no line moves.
// The first of its functions that exists is taken. In code, $0, $1 and so on are the receiver, the parameters and the results.
type patch struct{ functions, code string }

// hooked is code that runs only if the agent is connected.
func hooked(code string) string { return "if agent := steadyhook.Agent; agent != nil { " + code + " }" }

// patches has every change to existing code, by package. The files that are added to the standard library are in _goroot.
var patches = map[string][]patch{
	"runtime": {
		{"nanotime", "return nanotime1() + steadyMono.Load()"},
		{"time_runtimeNow", "return steadyNow()"},
	},
	"syscall":               {{"BytePtrFromString", "$0 = SteadyPath($0)"}, {"StartProcess", "$2 = steadyFenced($2)"}},
	"golang.org/x/sys/unix": {{"BytePtrFromString", "$0 = steadysyscall.SteadyPath($0)"}},
	"net": {
		{"Dialer.DialContext", "if routed, err := steadyDial($2, $3); err != nil { return nil, err } else { $3 = routed }"},
		{"internetSocket", "if $1, $2, $3, $9 = steadySocket($1, $2, $3, $6); $9 != nil { return }"},
		{"Resolver.lookupHost", "return steadyLookup($2)"},
		{"Resolver.lookupIP", "return steadyLookupIP($3)"},
		{"Resolver.lookupCNAME", "return steadyCanonical($2)"},
		{"Resolver.preferGo", "return true"},
		{"Resolver.tryOneName", `return dnsmessage.Parser{}, "", steadyQuery($3)`},
	},
	"crypto/rsa": {{"GenerateKey", "if key := steadyKey($1); key != nil { return key, nil }"}},
	"net/http":   {{"send", "$0, steadyAnswered := steadySend($0); defer steadyAnswered(&$3)"}},

	"k8s.io/apimachinery/pkg/util/runtime": {
		{"logPanic", hooked("agent.Panicked(r)")},
		{"handleError HandleError", hooked("agent.Failed(err)")},
	},
	// A client's own rate limit would hold up each request after its first few, although the server is ours alone.
	"k8s.io/client-go/rest": {{"Request.tryThrottleWithInfo Request.tryThrottle", hooked("return nil")}},
	"k8s.io/client-go/util/workqueue": {
		{"Typed.Get Type.Get", hooked("defer func() { if !$2 { agent.Took($0, $1, false) } }()")},
		{"Typed.Done Type.Done", hooked("agent.Done($0, $1)")},
		{"delayingType.AddAfter", hooked("if $2 > 0 { agent.Delay($0, $1, $2, func() { $0.Add($1) }, nil); return }")},
		{"rateLimitingType.AddRateLimited", hooked(
			"agent.Delay($0, $1, $0.rateLimiter.When($1), func() { $0.Add($1) }, func() { $0.Forget($1) }); return",
		)},
	},
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue": {
		{"priorityqueue.GetWithPriority", hooked("defer func() { if !$3 { agent.Took($0, $1, true) } }()")},
		{"priorityqueue.Done", hooked("agent.Done($0, $1)")},
		{"priorityqueue.AddWithOpts", hooked(`if $1.After > 0 || $1.RateLimited {
			for _, key := range $2 {
				after, forget := $1.After, (func())(nil)
				if $1.RateLimited {
					forget = func() { $0.Forget(key) }
					if backoff := $0.rateLimiter.When(key); after == 0 || backoff < after { after = backoff }
				}
				agent.Delay($0, key, after, func() { $0.AddWithOpts(AddOpts{Priority: $1.Priority}, key) }, forget)
			}
			return
		}`)},
	},
	"sigs.k8s.io/controller-runtime/pkg/internal/controller": {
		{"Controller.processNextWorkItem", hooked("agent.WorksFor($0.Name)")},
		{"Controller.Reconcile", hooked("defer func() { agent.Failed($4) }()")},
	},
}

// hosts has the standard packages into which ours are compiled, since Go 1.25 finds no new one in an overlay.
// Hardly anything imports them, so a change to the agent recompiles little.
var hosts = map[string]string{"hook": "container/ring", "wire": "index/suffixarray", "agent": "log/syslog"}

// imports are those that a patch's code may need, by the names under which it uses them.
var imports = map[string]string{"steadyhook": hosts["hook"], "steadysyscall": "syscall"}

var oneLine = strings.NewReplacer("{\n", "{", "\n", ";")

// insertion is text to put into a file.
type insertion struct {
	at   token.Pos
	text string
}

// patchPackage returns the new content of each file that the patches change, by its name.
func patchPackage(dir string, names []string, patches []patch) (map[string][]byte, error) {
	type declaration struct {
		*ast.FuncDecl
		file *ast.File
	}
	positions, declared := token.NewFileSet(), map[string]declaration{}
	for _, name := range names {
		file, err := parser.ParseFile(positions, filepath.Join(dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		for _, decl := range file.Decls {
			if function, ok := decl.(*ast.FuncDecl); ok && function.Body != nil {
				declared[nameOf(function)] = declaration{function, file}
			}
		}
	}
	edits := map[*ast.File][]insertion{}
	for _, p := range patches {
		var d declaration
		for name := range strings.FieldsSeq(p.functions) {
			d = cmp.Or(d, declared[name])
		}
		if d.file == nil {
			return nil, fmt.Errorf("%s has no function %s", dir, strings.Fields(p.functions)[0])
		}
		edits[d.file] = append(edits[d.file], p.insertions(d.FuncDecl)...)
		for name, path := range imports {
			clause := insertion{d.file.Name.End(), fmt.Sprintf("; import %s %q", name, path)}
			if strings.Contains(p.code, name+".") && !slices.Contains(edits[d.file], clause) {
				edits[d.file] = append(edits[d.file], clause)
			}
		}
	}
	patched := map[string][]byte{}
	for file, insertions := range edits {
		source := positions.File(file.Package)
		text, err := os.ReadFile(source.Name())
		if err != nil {
			return nil, err
		}
		slices.SortStableFunc(insertions, func(a, b insertion) int { return cmp.Compare(b.at, a.at) })
		for _, i := range insertions {
			text = slices.Insert(text, source.Offset(i.at), []byte(i.text)...)
		}
		patched[filepath.Base(source.Name())] = text
	}
	return patched, nil
}

// nameOf returns "Function", or "Type.Method" without a star or type parameters.
func nameOf(function *ast.FuncDecl) string {
	if function.Recv != nil {
		for node := range ast.Preorder(function.Recv.List[0].Type) {
			if receiver, ok := node.(*ast.Ident); ok {
				return receiver.Name + "." + function.Name.Name
			}
		}
	}
	return function.Name.Name
}

// insertions also gives a name to each blank result, since the code may need it.
func (p patch) insertions(function *ast.FuncDecl) (insertions []insertion) {
	var replacements []string
	for _, fields := range []*ast.FieldList{function.Recv, function.Type.Params, function.Type.Results} {
		for _, field := range cmp.Or(fields, &ast.FieldList{}).List {
			for _, ident := range field.Names {
				number, name := strconv.Itoa(len(replacements)/2), ident.Name
				if name == "_" {
					name += number
					insertions = append(insertions, insertion{ident.End(), number})
				}
				replacements = append(replacements, "$"+number, name)
			}
		}
	}
	code := strings.NewReplacer(replacements...).Replace(oneLine.Replace(p.code))
	return append(insertions, insertion{function.Body.Lbrace + 1, code + ";"})
}
