package child

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Scripts runs programs that may leave processes behind, such as a stand-in for a service.
// Those run on until End, or until this process ends. It is safe for concurrent use.
type Scripts struct{ group *group }

// NewScripts returns one whose End must be called.
func NewScripts() (*Scripts, error) {
	g, err := newGroup(true)
	return &Scripts{g}, err
}

// Run returns when the program itself has ended, and kills it when ctx ends. env is added to this process's. An error has its output.
func (s *Scripts) Run(ctx context.Context, path string, env ...string) error {
	// With a pipe for the output, Wait would also wait for every process that has inherited it.
	log, err := os.CreateTemp("", "steadyenv-script-")
	if err != nil {
		return err
	}
	defer os.Remove(log.Name())
	defer log.Close()
	cmd := exec.CommandContext(ctx, path)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Environ(), env...), log, log
	if err := s.group.start(cmd); err != nil {
		return fmt.Errorf("starting %s: %w", path, err)
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("%s: %w; %s", path, poll.WithCause(ctx, err), (&Process{log: log.Name()}).LastOutput())
	}
	return nil
}

// End kills all that the programs have left. Later calls do nothing.
func (s *Scripts) End() { s.group.end() }
