package project

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
)

// repository is the files below a directory, without hidden ones, links and vendored code.
type repository struct {
	// given is the directory as the user has named it, and root is its absolute path.
	given, root string
	// files has paths from the root, with slashes. Shallow ones come first, and Go's testdata last.
	files []string
}

func scan(ctx context.Context, dir string) (_ *repository, err error) {
	r := &repository{given: dir}
	if r.root, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	err = fs.WalkDir(os.DirFS(r.root), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "." {
			return err
		}
		isHidden := strings.HasPrefix(entry.Name(), ".")
		if entry.IsDir() && (err != nil || isHidden || entry.Name() == "vendor" || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		if entry.Type().IsRegular() && !isHidden {
			r.files = append(r.files, name)
		}
		return context.Cause(ctx)
	})
	if err != nil {
		return nil, fmt.Errorf("reading the project in %s: %w", dir, err)
	}
	slices.SortStableFunc(r.files, func(a, b string) int { return cmp.Or(firstIf(!isTestData(a), !isTestData(b)), depth(a)-depth(b)) })
	return r, nil
}

func depth(name string) int { return strings.Count(name, "/") }

func isTestData(name string) bool { return strings.Contains("/"+name, "/testdata/") }

// firstIf orders two things so that one with a property comes before one without.
func firstIf(a, b bool) int {
	rank := map[bool]int{true: -1}
	return rank[a] - rank[b]
}

// path returns the path on this machine of a name in the repository or its settings.
func (r *repository) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(r.root, filepath.FromSlash(name))
}

// texts yields the files whose base name is wanted, with their text. It passes over those that cannot be read or are larger than limit.
func (r *repository) texts(ctx context.Context, limit int64, wanted func(base string) bool) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for _, name := range r.files {
			if !wanted(path.Base(name)) || ctx.Err() != nil {
				continue
			}
			if info, err := os.Stat(r.path(name)); err != nil || info.Size() > limit {
				continue
			}
			data, err := os.ReadFile(r.path(name))
			if text, _ := manifest.Text(data); err == nil && !yield(name, text) {
				return
			}
		}
	}
}

// manifestsWith yields the YAML and JSON files that contain a text.
func (r *repository) manifestsWith(ctx context.Context, part string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for name, text := range r.texts(ctx, manifest.MaxFileSize, manifest.IsManifestName) {
			if bytes.Contains(text, []byte(part)) && !yield(name, text) {
				return
			}
		}
	}
}

// embeddedManifest matches a Markdown code block or a shell's here-document, from its first apiVersion or kind on.
var embeddedManifest = regexp.MustCompile("(?ms)^[ \t]*(?:apiVersion|kind):.*?^[ \t]*(```|~~~|EOF\\b)")

// objectsIn returns the objects of a manifest or a Markdown file. What cannot be parsed, such as a template, has none.
func objectsIn(name string, text []byte) (all []manifest.Object) {
	add := func(origin string, text []byte) {
		objects, _ := manifest.Parse(text)
		for _, o := range objects {
			o.File = origin
			all = append(all, o)
		}
	}
	if manifest.IsManifestName(path.Base(name)) {
		add(name, text)
		return all
	}
	for _, at := range embeddedManifest.FindAllSubmatchIndex(text, -1) {
		block := text[at[0]:at[2]]
		indent := block[:len(block)-len(bytes.TrimLeft(block, " \t"))]
		block = bytes.ReplaceAll(block[len(indent):], slices.Concat([]byte("\n"), indent), []byte("\n"))
		add(fmt.Sprintf("%s:%d", name, 1+bytes.Count(text[:at[0]], []byte("\n"))), block)
	}
	return all
}
