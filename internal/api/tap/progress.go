package tap

import (
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadyenv/steadyenv/internal/api/frames"
	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// Progress is how far a watch's reader has come.
type Progress struct {
	// Listing is set until the initial events of a streaming list have ended.
	Listing bool
	// Version is the resource version up to which the reader has had every event, unless Objects is set.
	Version string
	// Objects has the version of each object, by namespace and name, for a watch
	// that began at no version. It is nil once [Exchange.Verified] has given it one.
	Objects map[types.NamespacedName]string
}

// progress decodes an event only when it is asked how far the reader has come.
type progress struct {
	Progress
	last *frames.Event // the last event, if Progress does not reflect it yet
}

func newProgress(x *Exchange) (p progress) {
	query := x.HTTP.URL.Query()
	switch version := query.Get("resourceVersion"); {
	case query.Get("sendInitialEvents") == "true":
		p.Listing = true
	case version == "" || version == "0":
		p.Objects = map[types.NamespacedName]string{}
	default:
		p.Version = version
	}
	return p
}

func (p *progress) note(e frames.Event) {
	switch {
	case e.Type == watch.Error:
	case p.Listing && !e.EndsInitialEvents():
	case p.Objects == nil:
		p.Listing, p.last = false, &e
	case e.IsChange():
		if object, err := e.Object(); err == nil {
			p.advance(object.ResourceVersion)
			name := types.NamespacedName{Namespace: object.Namespace, Name: object.Name}
			p.Objects[name] = object.ResourceVersion
			if e.Type == watch.Deleted {
				delete(p.Objects, name)
			}
		}
	}
}

func (p *progress) advance(version string) {
	if kube.Newer(version, p.Version) {
		p.Version = version
	}
}

// Progress returns how far the reader of an open watch has come.
func (x *Exchange) Progress() Progress {
	x.tap.mu.Lock()
	defer x.tap.mu.Unlock()
	p := &x.stream.progress
	if p.last != nil {
		if object, err := p.last.Object(); err == nil {
			p.advance(object.ResourceVersion)
		}
		p.last = nil
	}
	return Progress{p.Listing, p.Version, maps.Clone(p.Objects)}
}

// Verified records that the server has no event for an open watch up to a version.
func (x *Exchange) Verified(version string) {
	x.tap.mu.Lock()
	defer x.tap.mu.Unlock()
	x.stream.progress.Objects = nil
	x.stream.progress.advance(version)
}

// Selectors returns those of a list or watch.
func (x *Exchange) Selectors() metav1.ListOptions {
	query := x.HTTP.URL.Query()
	opts := metav1.ListOptions{LabelSelector: query.Get("labelSelector"), FieldSelector: query.Get("fieldSelector")}
	if x.Name != "" && opts.FieldSelector == "" {
		opts.FieldSelector = fields.OneTermEqualSelector("metadata.name", x.Name).String()
	}
	return opts
}
