package plane

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

// etcd wants its sockets' names to look like a host and a port, and makes them in its working directory.
const clientSocket, peerSocket = "client:0", "peer:0"

// longestSocket is macOS's limit for a socket's path.
const longestSocket = 103

// useSockets moves etcd off TCP, which every user of the machine can reach, to
// sockets in a directory of our own. Windows allows no such file names.
func (p *Plane) useSockets(ctx context.Context) (err error) {
	if runtime.GOOS == "windows" {
		return nil
	}
	p.socketDir = p.cfg.Dir
	if p.cfg.Group == nil {
		if p.sockets, err = workdir.NewShort(ctx); err != nil {
			return err
		}
		p.socketDir = p.sockets.Path
	}
	etcd := p.cp.Etcd
	etcd.URL, p.ownEtcdPort = &url.URL{Scheme: "unix", Path: filepath.Join(p.socketDir, clientSocket)}, false
	if len(etcd.URL.Path) > longestSocket {
		return fmt.Errorf("the path %s is too long for a socket; set STEADYENV_TMPDIR to a shorter one", etcd.URL.Path)
	}
	if etcd.DataDir != "" {
		etcd.DataDir, err = filepath.Abs(etcd.DataDir)
	}
	return err
}

func (p *Plane) dialEtcd(ctx context.Context) error {
	network, address := "tcp", p.cp.Etcd.URL.Host
	if p.socketDir != "" {
		network, address = "unix", p.cp.Etcd.URL.Path
	}
	conn, err := (&net.Dialer{}).DialContext(ctx, network, address)
	if err != nil {
		return err
	}
	return conn.Close()
}

// absolutePaths keeps the meaning of relative paths in etcd's flags, since it runs in the sockets' directory.
func absolutePaths(args []string) (_ []string, err error) {
	for i, arg := range args {
		if name, value, _ := strings.Cut(arg, "="); err == nil && namesAFile(name, value) {
			value, err = filepath.Abs(value)
			args[i] = name + "=" + value
		}
	}
	return args, err
}
