package child

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// surroundingCluster matches the variables by which a pod's programs find the API server of the cluster that runs the pod.
var surroundingCluster = regexp.MustCompile(`^KUBERNETES_(SERVICE_|PORT|MASTER=)`)

// harmless lists what an isolated process still inherits. None of it is a credential or the address of a service.
var harmless = strings.Fields(`PATH TMPDIR TZ LANG LC_ALL USER LD_LIBRARY_PATH JAVA_HOME PYTHONPATH VIRTUAL_ENV
	GODEBUG GOGC GOMAXPROCS GOMEMLIMIT GOTRACEBACK GORACE GOCOVERDIR SYSTEMROOT PATHEXT TEMP TMP`)

// setEnvironment gives cmd the variables of spec. It returns the home that it has made for an isolated process, or "".
func setEnvironment(cmd *exec.Cmd, spec Spec) (home string, err error) {
	wanted := spec.Env
	if spec.IsolateIn == "" {
		cmd.Env = slices.DeleteFunc(cmd.Environ(), surroundingCluster.MatchString)
	} else {
		home, err = os.MkdirTemp(spec.IsolateIn, "home-")
		wanted = slices.Concat(harmless, []string{"HOME=" + home, "USERPROFILE=" + home}, wanted)
	}
	for _, variable := range wanted {
		if strings.Contains(variable, "=") {
			cmd.Env = append(cmd.Env, variable)
		} else if value, isSet := os.LookupEnv(variable); isSet {
			cmd.Env = append(cmd.Env, variable+"="+value)
		}
	}
	return home, err
}
