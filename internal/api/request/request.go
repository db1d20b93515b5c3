// Package request reads what an HTTP request to an API server asks for.
package request

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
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

// MethodVerbs has the verb of each HTTP method, for a request about one object.
var MethodVerbs = map[string]string{
	http.MethodGet: "get", http.MethodHead: "get", http.MethodPost: "create",
	http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
}

// Parse reads /api/VERSION or /apis/GROUP/VERSION, then
// [watch/][namespaces/NAMESPACE/]RESOURCE[/NAME[/SUBRESOURCE]].
func Parse(method string, u *url.URL) Info {
	i := Info{Verb: cmp.Or(MethodVerbs[method], strings.ToLower(method))}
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
	i.Resource.Version = parts[rest-1]
	if parts[root] == "apis" {
		i.Resource.Group = parts[root+1]
	}
	parts = parts[rest:]
	query := u.Query()
	values, watch := query["watch"], false
	_ = runtime.Convert_Slice_string_To_bool(&values, &watch, nil) // the server's own reading, which never fails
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
