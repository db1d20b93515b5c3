package explore

import (
	"bytes"
	"io"
	"net/http"

	"github.com/steadyenv/steadyenv/internal/api/request"
)

func stores(req *http.Request, i request.Info) bool {
	return i.IsWrite() && i.Resource.Resource != "" && !req.URL.Query().Has("dryRun") && req.Header.Get("Upgrade") == "" &&
		i.Resource.Group != "authorization.k8s.io" && i.Resource.Group != "authentication.k8s.io" && i.Subresource != "token" && i.Subresource != "proxy"
}

// peek returns the content of a body, and leaves it to be read again.
func peek(from *io.ReadCloser) []byte {
	if *from == nil || *from == http.NoBody {
		return nil
	}
	head, _ := io.ReadAll(*from)
	*from = closingBody{io.MultiReader(bytes.NewReader(head), *from), *from, func() {}}
	return head
}

type closingBody struct {
	io.Reader
	Original io.Closer
	Closed   func()
}

func (b closingBody) Close() error {
	defer b.Closed()
	return b.Original.Close()
}
