// Package request reads what an HTTP request to an API server asks for.
package request

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/codec"
)

// Info describes a request. Resource is empty for paths such as /version.
type Info struct {
	// Verb is the API's: get, list, watch, create, update, patch, delete or deletecollection.
	Verb                         string
	Resource                     schema.GroupVersionResource
	Subresource, Namespace, Name string
}

// WriteVerbs are the verbs that change objects.
var WriteVerbs = []string{"create", "update", "patch", "delete", "deletecollection"}

// IsWrite reports whether the request's verb changes objects.
func (i Info) IsWrite() bool { return slices.Contains(WriteVerbs, i.Verb) }

// Spelled returns the resource as kubectl spells it: "pods", "jobs.batch" or "jobs.batch/status".
func (i Info) Spelled() string {
	return strings.TrimSuffix(i.Resource.GroupResource().String()+"/"+i.Subresource, "/")
}

var methodVerbs = map[string]string{
	http.MethodGet: "get", http.MethodHead: "get", http.MethodPost: "create",
	http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
}

// Parse reads /api/VERSION or /apis/GROUP/VERSION, then
// [watch/][namespaces/NAMESPACE/]RESOURCE[/NAME[/SUBRESOURCE]].
func Parse(method string, u *url.URL) Info {
	i := Info{Verb: cmp.Or(methodVerbs[method], strings.ToLower(method))}
	parts := strings.FieldsFunc(u.Path, func(c rune) bool { return c == '/' })
	// The server may be below a prefix.
	root := slices.IndexFunc(parts, func(part string) bool { return part == "api" || part == "apis" })
	if root < 0 || root > 0 && parts[root-1] == "v3" { // OpenAPI repeats the paths
		return i
	}
	rest := root + 2
	if parts[root] == "apis" {
		rest++
	}
	if len(parts) <= rest {
		return i
	}
	if i.Resource.Version = parts[rest-1]; parts[root] == "apis" {
		i.Resource.Group = parts[root+1]
	}
	parts = parts[rest:]
	query := u.Query()
	watch := query.Has("watch") && query.Get("watch") != "false" && query.Get("watch") != "0"
	if parts[0] == "watch" && len(parts) > 1 {
		watch, parts = true, parts[1:]
	}
	if parts[0] == "namespaces" && len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
		i.Namespace, parts = parts[1], parts[2:]
	}
	i.Resource.Resource = parts[0]
	if len(parts) > 1 {
		i.Name = parts[1]
	}
	if len(parts) > 2 {
		i.Subresource = parts[2]
	}
	switch {
	case i.Verb == "get" && watch && len(parts) < 3:
		i.Verb = "watch"
	case i.Verb == "get" && i.Name == "":
		i.Verb = "list"
	case i.Verb == "delete" && i.Name == "":
		i.Verb = "deletecollection"
	}
	if selector, err := fields.ParseSelector(query.Get("fieldSelector")); err == nil && i.Name == "" {
		i.Name, _ = selector.RequiresExactMatch("metadata.name")
	}
	return i
}

// Stores reports whether a request may change what the server stores. Dry
// runs, reviews, tokens and streams such as exec are sent as writes, and do not.
func Stores(req *http.Request, i Info) bool {
	return i.IsWrite() && i.Resource.Resource != "" && !req.URL.Query().Has("dryRun") && req.Header.Get("Upgrade") == "" &&
		i.Resource.Group != "authorization.k8s.io" && i.Resource.Group != "authentication.k8s.io" && i.Subresource != "token" && i.Subresource != "proxy"
}

// The API server takes no larger body.
const bodyLimit = 3 << 20

// Peek returns the content of a body, and leaves it to be read again. A read
// error comes again when the body is read.
func Peek(body *io.ReadCloser) []byte {
	if *body == nil || *body == http.NoBody {
		return nil
	}
	head, _ := io.ReadAll(io.LimitReader(*body, bodyLimit))
	*body = Body{io.MultiReader(bytes.NewReader(head), *body), *body, func() {}}
	return head
}

// PeekMeta is [Peek] for the metadata of the object in a body, which is empty if there is none.
func PeekMeta(body *io.ReadCloser) *metav1.PartialObjectMetadata {
	return codec.MetaOrEmpty(Peek(body))
}

// Body stands in for the body of a request or response.
type Body struct {
	io.Reader
	Original io.Closer
	Closed   func()
}

// Close closes the original, and then calls Closed.
func (b Body) Close() error {
	defer b.Closed()
	return b.Original.Close()
}
