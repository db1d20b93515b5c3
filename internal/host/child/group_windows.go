package child

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"unsafe"

	"golang.org/x/sys/windows"
)

// group is a job object, whose processes Windows kills when its last handle closes.
type group struct {
	job    windows.Handle
	ending sync.Once
}

// newGroup returns an empty group. No process can leave a job, so there is nothing to sweep.
func newGroup(bool) (*group, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	g := &group{job: job}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		g.end()
		return nil, err
	}
	return g, nil
}

func (g *group) start(cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := g.add(cmd.Process.Pid); err != nil {
		return errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	return nil
}

func (g *group) add(pid int) error {
	process, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, uint32(pid))
	if err != nil {
		return err
	}
	return errors.Join(windows.AssignProcessToJobObject(g.job, process), windows.CloseHandle(process))
}

func (g *group) end() { g.ending.Do(func() { _ = windows.CloseHandle(g.job) }) }

// Handle returns something by which other code can terminate p.
func (p *Process) Handle() (*os.Process, error) { return p.handle, nil }

// StartOnPipe fails, since Windows has no shell for the script.
func StartOnPipe(_, _ string, _ ...string) (*exec.Cmd, io.Closer, error) {
	return nil, nil, errors.ErrUnsupported
}
