//go:build !linux

package child

// Computing reports whether one of the process's threads is running. Only Linux tells.
func (p *Process) Computing() bool { return false }
