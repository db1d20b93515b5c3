package docs

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// read returns the project's files with an extension, by path.
func read(t *testing.T, extension string) map[string]string {
	texts := map[string]string{}
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == "bin" || entry.Name() == ".git") {
			return filepath.SkipDir
		}
		if err == nil && filepath.Ext(path) == extension {
			var text []byte
			text, err = os.ReadFile(path)
			texts[path] = string(text)
		}
		return err
	})
	if err != nil || len(texts) == 0 {
		t.Fatalf("found %d %s files: %v", len(texts), extension, err)
	}
	return texts
}

func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

// A snippet compiles because it is part of a Go file, which `go test ./...` builds.
func TestSnippetsAreCompiledCode(t *testing.T) {
	var code strings.Builder
	for _, text := range read(t, ".go") {
		code.WriteString(squeeze(text))
	}
	snippets := 0
	for page, text := range read(t, ".md") {
		for _, match := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			snippets++
			if !strings.Contains(code.String(), squeeze(match[1])) {
				t.Errorf("%s has a snippet that is in no Go file:\n%s", page, match[1])
			}
		}
	}
	if snippets == 0 {
		t.Error("no snippets found")
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := read(t, ".md")
	for page, text := range pages {
		for _, match := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(text, -1) {
			target, anchor := filepath.Join(filepath.Dir(page), cmp.Or(match[1], filepath.Base(page))), match[2]
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				t.Errorf("%s: %s has no heading for #%s", page, target, anchor)
			}
		}
	}
}

// anchors returns what GitHub makes of a page's headings.
func anchors(text string) (found []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(text, -1) {
		plain := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		found = append(found, strings.ReplaceAll(plain, " ", "-"))
	}
	return found
}

func TestEveryVariableIsInTheReference(t *testing.T) {
	reference := read(t, ".md")[filepath.Join("..", "docs", "reference.md")]
	for file, text := range read(t, ".go") {
		for _, name := range regexp.MustCompile(`STEADYENV_[A-Z_]+`).FindAllString(text, -1) {
			if !strings.Contains(reference, name) {
				t.Errorf("%s of %s is not in reference.md", name, file)
			}
		}
	}
}
