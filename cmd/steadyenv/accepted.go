package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/report"
)

const defaultAcceptedFile = "steadyenv-accepted.txt"

var lineBreak = regexp.MustCompile(`\r\n|\r|\n`)

// readLines returns all lines of the file, comments included.
func readLines(path string) ([]string, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, err = manifest.Text(data)
	}
	return lineBreak.Split(strings.TrimRight(string(data), "\r\n"), -1), err
}

// readAccepted returns the lines that name findings.
func readAccepted(path string, optional bool) (accepted []string, err error) {
	lines, err := readLines(path)
	if optional && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, line := range lines {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			accepted = append(accepted, line)
		}
	}
	return accepted, err
}

// updateAccepted appends the findings to the file, and rewrites the lines of an earlier format. It keeps what people have written there.
func updateAccepted(path string, r *report.Report) error {
	if len(r.Findings)+len(r.Rewritten) == 0 {
		return nil
	}
	old, err := readLines(path)
	if errors.Is(err, fs.ErrNotExist) {
		old = []string{"# Known findings of `steadyenv audit`, which fail nothing. Take a line out when its bug is fixed."}
	} else if err != nil {
		return err
	}
	var lines []string
	for _, line := range old {
		if rewritten, is := r.Rewritten[strings.TrimSpace(line)]; is {
			lines = append(lines, slices.DeleteFunc(slices.Clone(rewritten), sets.New(lines...).Has)...)
		} else {
			lines = append(lines, line)
		}
	}
	for _, f := range r.Findings {
		lines = append(lines, "", "# "+f.Headline)
		for _, detail := range f.Details {
			lines = append(lines, detail.ID+confirm.CaseSeparator+detail.Case)
		}
	}
	return replaceFile(path, []byte(strings.Join(lines, "\n")+"\n"))
}

// replaceFile replaces a file whole or not at all. It keeps the file's mode, and a link to it.
func replaceFile(path string, data []byte) error {
	mode := fs.FileMode(0o644)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode()
	}
	return workdir.WriteFile(path, data, mode)
}
