package fault

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/fields"

	"github.com/steadyenv/steadyenv/internal/wire"
)

// Request is an entry in a proxy's log.
type Request struct {
	Time time.Time
	// Verb is the API's: get, list, watch, create, update, patch, delete or deletecollection.
	Verb string
	// Resource is spelled as in [Match]. It is empty for paths such as /version.
	Resource        string
	Namespace, Name string
	Path            string
	Code            int    // the response's status; 0 if there was none, or none yet
	Fault           string // the last fault that affected it, if any
}

var writeVerbs = []string{"create", "update", "patch", "delete", "deletecollection"}

// IsWrite reports whether the request's verb changes objects.
func (r Request) IsWrite() bool { return slices.Contains(writeVerbs, r.Verb) }

func (r Request) String() string {
	text := fmt.Sprintf("%s %s %s -> %d", r.Time.Format("15:04:05.000"), r.Verb, r.Path, r.Code)
	if r.Fault != "" {
		text += " (" + r.Fault + ")"
	}
	return text
}

// The API server takes no larger body.
const bodyLimit = 3 << 20

func describe(req *http.Request) *Request {
	r := parseRequest(req.Method, req.URL)
	if r.Verb == "create" && r.Name == "" && r.Resource != "" && req.Body != nil {
		// The name is in the body. A read error comes again when the rest is sent.
		head, _ := io.ReadAll(io.LimitReader(req.Body, bodyLimit))
		req.Body = body{io.MultiReader(bytes.NewReader(head), req.Body), req.Body, func() {}}
		if meta, err := wire.Meta(head); err == nil {
			r.Name = meta.Name
		}
	}
	return r
}

var methodVerbs = map[string]string{
	http.MethodGet: "get", http.MethodHead: "get", http.MethodPost: "create",
	http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
}

// parseRequest reads /api/VERSION or /apis/GROUP/VERSION, then
// [watch/][namespaces/NAMESPACE/]RESOURCE[/NAME[/SUBRESOURCE]].
func parseRequest(method string, u *url.URL) *Request {
	r := &Request{Time: time.Now(), Path: u.Path, Verb: cmp.Or(methodVerbs[method], strings.ToLower(method))}
	parts := strings.FieldsFunc(u.Path, func(c rune) bool { return c == '/' })
	// The upstream may be served below a prefix.
	root := slices.IndexFunc(parts, func(part string) bool { return part == "api" || part == "apis" })
	if root < 0 || root > 0 && parts[root-1] == "v3" { // OpenAPI repeats the paths
		return r
	}
	group, rest := "", root+2
	if parts[root] == "apis" {
		rest++
	}
	if len(parts) <= rest {
		return r
	}
	if parts[root] == "apis" {
		group = "." + parts[root+1]
	}
	parts = parts[rest:]
	query := u.Query()
	watch := query.Has("watch") && query.Get("watch") != "false" && query.Get("watch") != "0"
	if parts[0] == "watch" && len(parts) > 1 {
		watch, parts = true, parts[1:]
	}
	if parts[0] == "namespaces" && len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
		r.Namespace, parts = parts[1], parts[2:]
	}
	r.Resource = parts[0] + group
	if len(parts) > 1 {
		r.Name = parts[1]
	}
	if len(parts) > 2 {
		r.Resource += "/" + parts[2]
	}
	switch {
	case r.Verb == "get" && watch && len(parts) < 3:
		r.Verb = "watch"
	case r.Verb == "get" && r.Name == "":
		r.Verb = "list"
	case r.Verb == "delete" && r.Name == "":
		r.Verb = "deletecollection"
	}
	if selector, err := fields.ParseSelector(query.Get("fieldSelector")); err == nil && r.Name == "" {
		r.Name, _ = selector.RequiresExactMatch("metadata.name")
	}
	return r
}

// fromInformer recognises client-go's reflector by its parameters. Each error
// that one meets doubles its back-off, up to a minute.
func fromInformer(verb string, req *http.Request) bool {
	if verb != "watch" && verb != "list" || strings.HasPrefix(req.UserAgent(), "kubectl/") {
		return false
	}
	query := req.URL.Query()
	if verb == "watch" {
		return query.Get("allowWatchBookmarks") == "true" && query.Has("timeoutSeconds")
	}
	return query.Get("resourceVersion") != "" || query.Get("limit") == "500"
}
