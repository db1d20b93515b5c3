package scheduler

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// configure writes the scheduler's configuration: the one that the suite names
// with --config, if it does, with our connection in place of its own.
func (r *Runner) configure() error {
	given := r.Blueprint.Servers.SchedulerArgs
	config := map[string]any{
		"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
		// One second is the shortest back-off that the scheduler accepts.
		"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1,
	}
	var names struct {
		Profiles []struct{ SchedulerName string }
	}
	if file := configFile(given); file != "" {
		text, err := os.ReadFile(file)
		if err == nil {
			err = cmp.Or(yaml.Unmarshal(text, &config), yaml.Unmarshal(text, &names))
		}
		if err != nil || config == nil {
			return fmt.Errorf("reading the scheduler's configuration %s: %w", file, cmp.Or(err, io.ErrUnexpectedEOF))
		}
	}
	for _, profile := range names.Profiles {
		r.profiles = append(r.profiles, cmp.Or(profile.SchedulerName, corev1.DefaultSchedulerName))
	}
	if len(r.profiles) == 0 {
		r.profiles = []string{corev1.DefaultSchedulerName}
	}
	config["leaderElection"] = map[string]any{"leaderElect": false}
	config["clientConnection"] = map[string]any{"kubeconfig": r.Kubeconfig, "qps": 2000, "burst": 4000}
	text, err := json.Marshal(config)
	if err != nil {
		return err
	}
	file := filepath.Join(r.Dir, "scheduler.json")
	r.args = append(slices.Clone(given), "--config="+file) // the last one counts
	return os.WriteFile(file, text, 0o600)
}

func configFile(args []string) string {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	file := flags.String("config", "", "")
	_ = flags.Parse(args) // the scheduler says what is wrong with them
	return *file
}
