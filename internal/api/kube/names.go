package kube

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

// Slug turns any text into at most limit characters of a DNS label, which is
// also a safe file name.
func Slug(text string, limit int) string {
	slug := strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(text), "-"), "-")
	return cmp.Or(strings.TrimRight(slug[:min(len(slug), limit)], "-"), "test")
}

// UniqueName returns a DNS label made from text, with a random ending.
func UniqueName(text string) string { return Slug(text, 54) + "-" + rand.String(8) }

// DescribeBlocker names an object that has not gone away, and its finalizers.
func DescribeBlocker(resource schema.GroupResource, obj metav1.Object) string {
	name := path.Join(obj.GetNamespace(), obj.GetName())
	if len(obj.GetFinalizers()) == 0 {
		return fmt.Sprintf("%s %s (no finalizers)", resource, name)
	}
	return fmt.Sprintf("%s %s (finalizers: %s)", resource, name, strings.Join(obj.GetFinalizers(), ", "))
}

// Enumerate joins the first items, and counts the rest.
func Enumerate(items []string) string {
	const most = 20
	if len(items) <= most {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:most], "; "), len(items)-most)
}

var plainWord = regexp.MustCompile(`^[\w./:@%+=,-]+$`)

// ShellQuote makes text one word of a command that a person will paste.
func ShellQuote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Newer reports whether resource version a is later than b. What is not a version is never later.
func Newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, cmp.Or(b, "1"))
	return err == nil && order > 0
}
