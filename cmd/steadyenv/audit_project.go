package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
)

// discover fills in the paths that no flag has given, from kubebuilder's layout.
func (f *auditFlags) discover(ctx context.Context) error {
	s, err := settings.Read()
	if err != nil {
		return err
	}
	finder, err := binaries.NewFinder(&envtest.Environment{}, s, f.servers.version)
	if err != nil {
		return err
	}
	set, err := finder.Find(ctx)
	if err != nil {
		return err
	}
	ctx = manifest.WithKubectl(ctx, func() string { return set.Kubectl.Path })
	for _, want := range []struct {
		flag   string
		paths  *[]string
		places []string
	}{
		// Only the kustomization says which CRDs have a conversion webhook.
		{"crds", &f.servers.crds, []string{"crd", "crd/bases"}},
		{"samples", &f.config.Samples, []string{"samples"}},
		{"rbac", &f.operator.rbac, []string{"rbac"}},
		{"webhooks", &f.operator.webhooks, []string{"webhook", "webhook/manifests.yaml"}},
	} {
		if len(*want.paths) > 0 {
			*want.paths = slices.DeleteFunc(*want.paths, func(path string) bool { return path == "" })
			continue
		}
		if path := firstWithManifests(ctx, want.places); path != "" {
			*want.paths = []string{path}
			logs.Info(ctx, "using --"+want.flag+" "+path)
		}
	}
	return nil
}

// firstWithManifests prefers a place that can be read. Failing that it returns one that cannot, whose use then says why.
func firstWithManifests(ctx context.Context, places []string) (broken string) {
	for _, root := range []string{"config/", "config/components/"} {
		for _, place := range places {
			objects, err := manifest.Read(logr.NewContext(ctx, logr.Discard()), root+place)
			if direct, _ := manifest.InPath(root + place); len(direct) > 0 && len(objects) > 0 && err == nil {
				return root + place
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				broken = root + place
			}
		}
	}
	return broken
}

const defaultAcceptedFile = "steadyenv-accepted.txt"

// readAccepted returns the file's lines, without comments.
func readAccepted(path string, optional bool) (lines []string, err error) {
	data, err := readText(path)
	if optional && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, line := range strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' }) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	return lines, err
}

func readText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	return data, err
}

// addAccepted appends the findings to the file, and keeps what people have written there.
func addAccepted(path string, report *explore.Report) error {
	if len(report.Findings) == 0 {
		return nil
	}
	text, err := readText(path)
	if errors.Is(err, fs.ErrNotExist) {
		text = []byte("# Known findings of `steadyenv audit`, which fail nothing. Take a line out when its bug is fixed.")
	} else if err != nil {
		return err
	}
	text = append(bytes.TrimRight(text, "\r\n"), '\n')
	for _, finding := range report.Findings {
		text = fmt.Appendf(text, "\n# %s\n%s\n", strings.Join(strings.Fields(finding.Story), " "), strings.Join(finding.Accept, "\n"))
	}
	return os.WriteFile(path, text, 0o644)
}
