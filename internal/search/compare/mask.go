package compare

import (
	"regexp"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

// Mask selects what is not compared. See explore.Mask.
type Mask struct{ Resource, Name, Field string }

// byKubernetes masks what Kubernetes chooses at random, counts up, or notes when it binds a claim.
var byKubernetes = []Mask{
	{Resource: "pods", Field: "spec.nodeName"},
	{Resource: "services", Field: "spec.clusterIP"}, {Resource: "services", Field: "spec.clusterIPs"},
	{Resource: "deployments.apps", Field: "metadata.annotations.deployment.kubernetes.io/revision"},
	{Resource: "persistentvolumeclaims", Field: "metadata.annotations.volume.kubernetes.io/selected-node"},
	{Resource: "persistentvolumeclaims", Field: "metadata.annotations.pv"}, // the marks of a binding, which begin with pv.kubernetes.io
	{Resource: "persistentvolumeclaims", Field: "metadata.annotations.volume.kubernetes.io/storage-provisioner"},
	{Resource: "persistentvolumeclaims", Field: "metadata.annotations.volume.beta.kubernetes.io/storage-provisioner"},
	{Resource: "persistentvolumeclaims", Field: "spec.volumeName"},
}

var (
	listItem  = regexp.MustCompile(`\[[^\]]*\]`)
	listIndex = regexp.MustCompile(`\[\d+\]`)
)

func (m Mask) selects(id ID) bool {
	plural, _, _ := strings.Cut(id.Resource, ".")
	return (m.Resource == "" || m.Resource == id.Resource || m.Resource == plural) && (m.Name == "" || m.Name == id.Name || m.Name == id.Series().Name)
}

// covers takes [*] for any item. So it does with an index, in a list whose items have keys.
func (m Mask) covers(path string) bool {
	wanted := listItem.FindAllString(m.Field, -1)
	return m.Field == "" || objdiff.Within(listItem.ReplaceAllStringFunc(path, func(item string) string {
		if len(wanted) == 0 {
			return item
		}
		want := wanted[0]
		wanted = wanted[1:]
		if want == "[*]" || listIndex.MatchString(want) && !listIndex.MatchString(item) {
			return want
		}
		return item
	}), m.Field)
}

// masked reports whether a field is left out, or for "" the whole object.
func masked(masks []Mask, id ID, path string) bool {
	return slices.ContainsFunc(masks, func(m Mask) bool { return m.selects(id) && m.covers(path) })
}

// Covers reports whether m leaves out all that other does.
func (m Mask) Covers(other Mask) bool {
	return m.selects(ID{Resource: other.Resource, Name: other.Name}) && m.covers(other.Field)
}
