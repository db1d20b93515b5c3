package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/search/report"
)

func mergeCommand() *cobra.Command {
	var outputs outputFlags
	cmd := &cobra.Command{
		Use:   "merge [flags] REPORT.json...",
		Short: "Make one report of those that the shards of an audit have written with --json",
		Long:  "Merge exits as the whole audit would have. It takes each shard's timelines from the directory of that shard's JSON file.",
		RunE: func(cmd *cobra.Command, files []string) error {
			return noVerdict(merge(cmd.OutOrStdout(), files, &outputs))
		},
	}
	outputs.register(cmd.Flags())
	return cmd
}

func merge(out io.Writer, files []string, outputs *outputFlags) error {
	if len(files) == 0 {
		return errors.New("name the JSON file of each shard")
	}
	var shards []*report.Report
	timelines := map[string][]byte{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		r := &report.Report{}
		if err == nil {
			data, err = manifest.Text(data)
		}
		if err := cmp.Or(err, json.Unmarshal(data, r)); err != nil || r.Verdict == "" {
			return fmt.Errorf("%s is no report of an audit: %w", file, cmp.Or(err, errors.New("it has no verdict")))
		}
		for i := range r.Findings {
			f := &r.Findings[i]
			f.Timeline = filepath.Join(filepath.Dir(file), filepath.Base(f.Timeline))
			// A shard that has written no page has no timelines.
			if page, err := os.ReadFile(f.Timeline); err == nil {
				timelines[f.Timeline] = page
			}
		}
		shards = append(shards, r)
	}
	r := report.Merge(shards...)
	err := outputs.begin(r)
	for i := range r.Findings {
		page := timelines[r.Findings[i].Timeline]
		if r.Findings[i].Timeline = ""; page != nil && outputs.html != "" {
			r.Findings[i].Timeline = filepath.Join(outputs.html, report.TimelineFile(i+1))
			err = errors.Join(err, os.WriteFile(r.Findings[i].Timeline, report.Renumbered(page, i+1), 0o644))
		}
	}
	fmt.Fprint(out, r.Terminal())
	if err := errors.Join(err, outputs.write(out, r), r.Conclude()); err != nil || len(r.Findings) == 0 {
		return err
	}
	return statusFindings
}
