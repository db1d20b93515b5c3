// Package settings is the one place that reads environment variables.
package settings

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Forever is the value of [Settings.Hold] that waits for an interrupt.
const Forever = time.Duration(math.MaxInt64)

// Settings are the variables' values, with defaults applied.
type Settings struct {
	CacheDir          string // empty when the cache is off
	CacheLimit        int64  // bytes
	Offline           bool
	MaxStarts         int
	Artifacts         string
	KubernetesVersion string
	EnvtestIndexURL   string
	ReleaseURL        string
	APIServerLogLevel int
	Audit             bool
	Timeline          bool // passing tests keep their timeline too
	Hold              time.Duration
	Skew              bool
	SkewSeed          int64
	SkewMax           time.Duration
	// Replay is the one plan or case that Explore and Audit run.
	Replay string
	// Runs is the directory in which a search saves the runs of each case, or "".
	Runs string
	// ShardIndex counts from 0. Both are 0 if a search is not split.
	ShardIndex, ShardCount int
	// Keep is how long a stopped cluster stays for the next start, KeepMax how many do, and KeepDir where.
	Keep    time.Duration
	KeepMax int
	KeepDir string

	// GitHubWorkspace is the repository's root in GitHub Actions, and GitHubSummary the file for a step's summary.
	GitHubWorkspace, GitHubSummary string
	// TunesGC is set if the user has chosen how Go programs collect garbage.
	TunesGC bool

	// envtest's own variables.
	Assets       string
	AssetsEmpty  bool // the variable is set, to nothing
	UseExisting  bool
	AttachOutput bool
	StartTimeout time.Duration
	StopTimeout  time.Duration
}

var randomSeed = sync.OnceValue(func() int64 { return rand.Int64N(1e9) })

type contextKey struct{}

// With returns a context in which [From] gives s.
func With(ctx context.Context, s Settings) context.Context {
	return context.WithValue(ctx, contextKey{}, s)
}

// From returns the settings that ctx carries, or else those of [Read].
func From(ctx context.Context) (Settings, error) {
	if s, ok := ctx.Value(contextKey{}).(Settings); ok {
		return s, nil
	}
	return Read()
}

// Read parses the environment. The error names every variable with a bad
// value; the other fields are valid even then.
func Read() (Settings, error) {
	var r reader
	s := Settings{
		CacheDir:   cacheDir(),
		CacheLimit: int64(r.number("STEADYENV_CACHE_MB", 1, 512)) << 20,
		Offline:    r.flag("STEADYENV_OFFLINE"),
		// GOMAXPROCS follows affinity masks and container limits.
		MaxStarts:         r.number("STEADYENV_MAX_STARTS", 1, runtime.GOMAXPROCS(0)/2+1),
		Artifacts:         cmp.Or(get("STEADYENV_ARTIFACTS"), get("ARTIFACTS")),
		KubernetesVersion: get("STEADYENV_KUBERNETES_VERSION"),
		EnvtestIndexURL:   get("STEADYENV_ENVTEST_INDEX_URL"),
		ReleaseURL:        cmp.Or(get("STEADYENV_RELEASE_URL"), "https://dl.k8s.io/release"),
		APIServerLogLevel: r.number("STEADYENV_APISERVER_LOG_LEVEL", 0, 0),
		Audit:             r.flag("STEADYENV_AUDIT"),
		Timeline:          r.flag("STEADYENV_TIMELINE"),
		SkewMax:           r.duration("STEADYENV_SKEW_MAX"),
		KeepMax:           r.number("STEADYENV_KEEP_MAX", 1, 8),
		TunesGC:           get("GOGC")+get("GOMEMLIMIT") != "",
		Replay:            get("STEADYENV_REPLAY"),
		Runs:              get("STEADYENV_RUNS"),
		GitHubWorkspace:   get("GITHUB_WORKSPACE"),
		GitHubSummary:     get("GITHUB_STEP_SUMMARY"),
		KeepDir:           get("STEADYENV_KEEP_DIR"),
		Assets:            get("KUBEBUILDER_ASSETS"),
		UseExisting:       strings.EqualFold(get("USE_EXISTING_CLUSTER"), "true"),
		AttachOutput:      get("KUBEBUILDER_ATTACH_CONTROL_PLANE_OUTPUT") == "true",
		StartTimeout:      r.duration("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT"),
		StopTimeout:       r.duration("KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT"),
	}
	if on, ok := parseFlag(get("STEADYENV_HOLD")); !ok {
		s.Hold = r.duration("STEADYENV_HOLD")
	} else if on {
		s.Hold = Forever
	}
	if on, ok := parseFlag(get("STEADYENV_KEEP")); on || !ok {
		s.Keep = r.duration("STEADYENV_KEEP")
	}
	_, assetsSet := os.LookupEnv("KUBEBUILDER_ASSETS")
	s.AssetsEmpty = assetsSet && s.Assets == ""
	s.Skew, s.SkewSeed = r.seed("STEADYENV_SKEW")
	s.ShardIndex, s.ShardCount = r.shard("STEADYENV_SHARD")
	return s, errors.Join(r.errs...)
}

// AssetOverride returns the name and value of envtest's variable for one binary.
func AssetOverride(binary string) (name, value string) {
	name = "TEST_ASSET_" + strings.ToUpper(strings.ReplaceAll(binary, "-", "_"))
	return name, get(name)
}

// SharedBase returns where the directory is that all of the user's processes share. It does
// not follow TMPDIR, since test runners give each process its own.
func SharedBase() string {
	if runtime.GOOS == "windows" {
		return cmp.Or(get("STEADYENV_TMPDIR"), os.TempDir())
	}
	return cmp.Or(get("STEADYENV_TMPDIR"), "/tmp")
}

func get(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func cacheDir() string {
	dir := get("STEADYENV_CACHE")
	if strings.EqualFold(dir, "off") {
		return ""
	}
	if dir != "" {
		return dir
	}
	base, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(base, "steadyenv")
}

type reader struct{ errs []error }

func (r *reader) refuse(name, want string) {
	r.errs = append(r.errs, fmt.Errorf("%s=%q: want %s", name, get(name), want))
}

func parseFlag(value string) (on, ok bool) {
	switch strings.ToLower(value) {
	case "1", "true", "yes", "on":
		return true, true
	case "", "0", "false", "no", "off":
		return false, true
	}
	return false, false
}

func (r *reader) flag(name string) bool {
	on, ok := parseFlag(get(name))
	if !ok {
		r.refuse(name, "1 or 0")
	}
	return on
}

func (r *reader) number(name string, least, fallback int) int {
	if get(name) == "" {
		return fallback
	}
	n, err := strconv.ParseInt(get(name), 10, 32)
	if err != nil || int(n) < least {
		r.refuse(name, fmt.Sprintf("a whole number, at least %d", least))
		return fallback
	}
	return int(n)
}

func (r *reader) duration(name string) time.Duration {
	if get(name) == "" {
		return 0
	}
	d, err := time.ParseDuration(get(name))
	if err != nil || d < 0 {
		r.refuse(name, "a duration such as 90s")
		return 0
	}
	return d
}

func (r *reader) seed(name string) (on bool, seed int64) {
	value := get(name)
	if n, err := strconv.ParseInt(value, 10, 64); err == nil {
		return n != 0, n
	}
	on, ok := parseFlag(value)
	if on || strings.EqualFold(value, "random") {
		return true, randomSeed() + 1
	}
	if !ok {
		r.refuse(name, `a seed, "random" or "off"`)
	}
	return false, 0
}

func (r *reader) shard(name string) (index, count int) {
	if get(name) == "" {
		return 0, 0
	}
	before, after, _ := strings.Cut(get(name), "/")
	part, partErr := strconv.Atoi(strings.TrimSpace(before))
	count, countErr := strconv.Atoi(strings.TrimSpace(after))
	if partErr != nil || countErr != nil || part < 1 || part > count {
		r.refuse(name, "a part and a count, such as 2/4")
		return 0, 0
	}
	return part - 1, count
}

// Absence says why a variable has no value. One that is set and empty usually
// comes from a command substitution that failed.
func Absence(name string) string {
	if _, set := os.LookupEnv(name); set {
		return "set, but empty; did the command that fills it fail?"
	}
	return "not set"
}

var readByServers = regexp.MustCompile(`^(?i:https?_proxy|no_proxy)=|^(KUBE_|ETCD_|SSL_CERT_|ENABLE_HTTP2=|DISABLE_HTTP2=|TZ=|GO(GC|MEMLIMIT|MAXPROCS|DEBUG)=)`)

// ServerVariables returns the variables that change how etcd or the API server behaves, as NAME=value.
func ServerVariables() []string {
	return slices.Sorted(slices.Values(slices.DeleteFunc(os.Environ(), func(variable string) bool { return !readByServers.MatchString(variable) })))
}
