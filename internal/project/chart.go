package project

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

const (
	chartFile        = "Chart.yaml"
	defaultNamespace = "default"
	// chartNamespace is where a chart is installed. Some operators ignore the default namespace, and nobody installs them there.
	chartNamespace = "operators"
)

// linkNotice matches what Helm says of each link that withLocalSubcharts has made.
var linkNotice = regexp.MustCompile(`(level=|\w+\.go:\d+: ).*found symbolic link.*\n\s*`)

// renderChart returns what `helm template` makes of a chart. It fetches nothing.
func renderChart(ctx context.Context, in *install, dir string, values map[string]any) ([]manifest.Object, error) {
	scratch, err := workdir.New(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = scratch.Remove() }() // or the next start sweeps it
	chart, err := withLocalSubcharts(in, dir, filepath.Join(scratch.Path, "chart"))
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("helm", "template", kube.Slug(filepath.Base(dir), 40), chart,
		"--namespace", chartNamespace, "--include-crds", "--skip-tests", "--values", "-")
	cmd.Stdin = strings.NewReader(quoted(values))
	out, err := output(ctx, cmd)
	if err != nil {
		return nil, errors.New(strings.Join(append([]string{linkNotice.ReplaceAllString(err.Error(), "")}, in.notes...), "\n"))
	}
	objects, err := manifest.Parse(out)
	for i := range objects {
		objects[i].File = dir
	}
	return objects, err
}

// withLocalSubcharts returns a chart that Helm can render without fetching. If dir lacks a subchart, that is a tree of links
// at mirror, with the subcharts that lie elsewhere in the repository, and without the others.
func withLocalSubcharts(in *install, dir, mirror string) (string, error) {
	var chart map[string]any
	text, err := os.ReadFile(filepath.Join(dir, chartFile))
	if err == nil {
		err = yaml.Unmarshal(text, &chart)
	}
	dependencies, _ := chart["dependencies"].([]any)
	if err != nil || len(dependencies) == 0 {
		return dir, err
	}
	links, kept := map[string]string{}, []any{}
	for _, sub := range []string{".", "charts"} {
		entries, _ := os.ReadDir(filepath.Join(dir, sub)) // charts is optional
		for _, entry := range entries {
			links[filepath.Join(sub, entry.Name())] = filepath.Join(dir, sub, entry.Name())
		}
	}
	for _, entry := range dependencies {
		dependency, _ := entry.(map[string]any)
		name := fmt.Sprint(dependency["name"])
		local, isLocal := strings.CutPrefix(fmt.Sprint(dependency["repository"]), "file://")
		switch {
		case hasSubchart(links, name):
		case isLocal:
			links[filepath.Join("charts", kube.Slug(name, 60))] = filepath.Join(dir, local)
		default:
			in.notes = append(in.notes, fmt.Sprintf("The subchart %s was passed over, since it is not in the repository. `helm dependency build` would fetch it.", name))
			continue
		}
		kept = append(kept, entry)
	}
	chart["dependencies"] = kept
	delete(links, chartFile)
	delete(links, "charts")
	err = os.MkdirAll(filepath.Join(mirror, "charts"), 0o700)
	err = errors.Join(err, os.WriteFile(filepath.Join(mirror, chartFile), []byte(quoted(chart)), 0o600))
	for name, target := range links {
		err = errors.Join(err, os.Symlink(target, filepath.Join(mirror, name)))
	}
	return mirror, err
}

// hasSubchart reports whether the files have a subchart, as a directory or as an archive.
func hasSubchart(files map[string]string, name string) bool {
	for file := range files {
		rest, ok := strings.CutPrefix(file, filepath.Join("charts", name))
		if ok && (rest == "" || rest[0] == '-' && strings.HasSuffix(rest, ".tgz")) {
			return true
		}
	}
	return false
}

// output runs a tool, and returns what it prints. Its error has what the tool has said.
func output(ctx context.Context, tool *exec.Cmd) ([]byte, error) {
	ctx, cancel := poll.ByDefault(ctx, 10*time.Minute)
	defer cancel()
	out, err := child.Output(ctx, tool)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", tool.Args[0], tool.Args[1], err)
	}
	return out, nil
}
