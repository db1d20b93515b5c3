package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/search/report"
)

// outputFlags say where a report goes, besides the terminal.
type outputFlags struct {
	junit, html, json string
	github            bool
}

func (f *outputFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.junit, "junit", "", "a file for the report as JUnit XML")
	flags.StringVar(&f.json, "json", "", "a file for the report as JSON")
	flags.StringVar(&f.html, "html", "", "a directory for index.html and the timeline of each finding")
	flags.BoolVar(&f.github, "github", false, "annotate the lines of code and write the job's summary, for GitHub Actions")
}

// begin removes the timelines that an earlier report has left, and writes the files of r.
func (f *outputFlags) begin(r *report.Report) error {
	if f.html != "" {
		pages, _ := fs.Glob(os.DirFS(f.html), report.TimelineFiles) // the pattern is valid
		for _, page := range pages {
			if err := os.Remove(filepath.Join(f.html, page)); err != nil {
				return err
			}
		}
	}
	return f.writeFiles(r)
}

func (f *outputFlags) write(out io.Writer, r *report.Report) error {
	err := f.writeFiles(r)
	if !f.github {
		return err
	}
	variables, invalid := settings.Read()
	fmt.Fprint(out, r.Annotations(variables.GitHubWorkspace))
	if variables.GitHubSummary != "" {
		err = errors.Join(err, os.WriteFile(variables.GitHubSummary, []byte(r.Markdown()), 0o644))
	}
	return errors.Join(err, invalid)
}

func (f *outputFlags) writeFiles(r *report.Report) (err error) {
	r.Version = versionLine()
	write := func(path string, format func() ([]byte, error)) {
		data, failed := format()
		if failed == nil {
			failed = os.MkdirAll(filepath.Dir(path), 0o755)
		}
		if failed == nil {
			failed = os.WriteFile(path, data, 0o644)
		}
		if failed != nil {
			err = errors.Join(err, fmt.Errorf("writing the report %s: %w", path, failed))
		}
	}
	if f.html != "" {
		write(filepath.Join(f.html, report.PageFile), r.Page)
	}
	if f.junit != "" {
		write(f.junit, r.JUnit)
	}
	if f.json != "" {
		write(f.json, r.JSON)
	}
	return err
}

// commandLine spells the audit's command for a shell. With a case, it runs only that one, and writes no report.
func commandLine(cmd *cobra.Command, args []string, replay string) string {
	words := []string{"steadyenv", cmd.Name()}
	notInReplay := []string{"junit", "json", "html", "github", "accept", "shard", "replay", "max-trials", "timeout", "clusters"}
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if replay != "" && slices.Contains(notInReplay, flag.Name) {
			return
		}
		values := []string{flag.Value.String()}
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			values = list.GetSlice()
		} else if pairs, err := cmd.Flags().GetStringToString(flag.Name); err == nil {
			values = nil
			for _, key := range slices.Sorted(maps.Keys(pairs)) {
				values = append(values, key+"="+pairs[key])
			}
		}
		for _, value := range values {
			words = append(words, "--"+flag.Name+"="+spell(value))
		}
	})
	if replay != "" {
		words = append(words, "--replay", kube.ShellQuote(replay))
	}
	if cmd.ArgsLenAtDash() == 0 {
		words = append(words, "--")
	}
	for _, arg := range args {
		words = append(words, spell(arg))
	}
	return strings.Join(words, " ")
}

// spell quotes a word for a shell. If it ends in =VALUE and a variable of this process has that value, which
// may be a credential, then it names the variable instead.
func spell(word string) string {
	const shortestCredential = 8
	name, value, _ := strings.Cut(word, "=")
	for _, variable := range os.Environ() {
		if from, same := strings.CutSuffix(variable, "="+value); same && len(value) >= shortestCredential && len(validation.IsCIdentifier(from)) == 0 {
			return kube.ShellQuote(name+"=") + `"$` + from + `"`
		}
	}
	return kube.ShellQuote(word)
}
