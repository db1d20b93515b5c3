package audit

import (
	"cmp"
	"context"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/operator"
)

// countersMount is where the operator finds the directory for its counters.
const countersMount = "/steadyenv-counters"

// countingStatements returns a package's command that counts the statements of its own module, in the files of a directory.
func countingStatements(cmd operator.Command, dir string) operator.Command {
	cmd.BuildFlags = slices.Concat([]string{"-cover", "-covermode=atomic"}, cmd.BuildFlags)
	cmd.Env = slices.Concat(cmd.Env, []string{"GOCOVERDIR=" + countersMount})
	cmd.Mounts = labels.Merge(cmd.Mounts, map[string]string{countersMount: dir})
	return cmd
}

// function has how many statements one has, and how many of those have run.
type function struct {
	name        string
	total, done int
}

// describeStatements returns sentences about what all runs of a package have left in a directory. Generated code does not count.
func describeStatements(ctx context.Context, cmd operator.Command, dir string) ([]string, error) {
	run := func(args ...string) (string, error) {
		tool := exec.Command("go", args...)
		tool.Dir = cmd.Dir
		out, err := child.Output(ctx, tool)
		return string(out), err
	}
	profile := filepath.Join(dir, "profile")
	module, unlisted := run("list", "-e", "-f", "{{.Module.Path}}\n{{.Module.Dir}}", cmd.Package)
	_, unmerged := run("tool", "covdata", "textfmt", "-i", dir, "-o", profile)
	blocks, err := os.ReadFile(profile)
	if err := cmp.Or(unlisted, unmerged, err); err != nil {
		return nil, err
	}
	modulePath, root, _ := strings.Cut(strings.TrimSpace(module), "\n")
	functions := functionsIn(string(blocks), modulePath+"/", root)
	slices.SortStableFunc(functions, func(a, b *function) int { return b.total - a.total })
	var total, done int
	var missed []string
	for _, f := range functions {
		if total, done = total+f.total, done+f.done; f.done == 0 && len(missed) < 5 {
			missed = append(missed, fmt.Sprintf("%s (%d statements)", f.name, f.total))
		}
	}
	said := []string{fmt.Sprintf("The cases have reached %d%% of the %d statements in the operator's module.", 100*done/max(total, 1), total)}
	if len(missed) > 0 {
		said = append(said, "Functions that no case has reached, the largest first: "+strings.Join(missed, "; "))
	}
	return said, nil
}

// profileLine has the file of a block, its first line, its statements, and how often it has run.
var profileLine = regexp.MustCompile(`(?m)^(.+):(\d+)\.\d+,\S+ (\d+) (\d+)$`)

// functionsIn sums up the blocks of a cover profile whose files begin with a prefix, for which root stands.
func functionsIn(profile, prefix, root string) (functions []*function) {
	positions, files, byDeclaration := token.NewFileSet(), map[string]*ast.File{}, map[ast.Decl]*function{}
	for _, block := range profileLine.FindAllStringSubmatch(profile, -1) {
		name := strings.TrimPrefix(block[1], prefix)
		if _, known := files[name]; !known {
			// A file of another module in a workspace is not found, and so left out.
			files[name], _ = parser.ParseFile(positions, filepath.Join(root, name), nil, parser.ParseComments|parser.SkipObjectResolution)
		}
		if files[name] == nil || ast.IsGenerated(files[name]) {
			continue
		}
		line, _ := strconv.Atoi(block[2]) // the pattern has only digits there
		statements, _ := strconv.Atoi(block[3])
		for _, declaration := range files[name].Decls {
			named, isFunction := declaration.(*ast.FuncDecl)
			if !isFunction || line < positions.Position(named.Pos()).Line || line > positions.Position(named.End()).Line {
				continue
			}
			if byDeclaration[named] == nil {
				byDeclaration[named] = &function{name: named.Name.Name + " in " + name}
				functions = append(functions, byDeclaration[named])
			}
			if byDeclaration[named].total += statements; block[4] != "0" {
				byDeclaration[named].done += statements
			}
		}
	}
	return functions
}
