package child

import "os"

// Handle returns something by which other code can terminate p.
func (p *Process) Handle() (*os.Process, error) { return p.handle, nil }
