package docs

import (
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/steadyenv/steadyenv/"

// library returns the imports of each package of ours, without those of its tests.
func library(t *testing.T) map[string][]string {
	imports := map[string][]string{}
	for name, text := range read(t, ".go") {
		dir := strings.TrimPrefix(filepath.ToSlash(filepath.Dir(name)), "../")
		if strings.HasSuffix(name, "_test.go") || dir == ".." || dir == "docs" || strings.Contains(dir, "/testdata/") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ImportsOnly)
		if err != nil {
			t.Fatal(err)
		}
		imports[dir] = append(imports[dir], dir)
		for _, spec := range file.Imports {
			if imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours {
				imports[dir] = append(imports[dir], imported)
			}
		}
	}
	return imports
}

func architecture(t *testing.T) string {
	return read(t, ".md")[filepath.Join("..", "docs", "architecture.md")]
}

// The layers are the rows of the page whose first cell is a directory, from the top down.
func TestImportsPointDownTheLayers(t *testing.T) {
	var layers []string
	for _, match := range regexp.MustCompile("(?m)^\\| `([a-z/]+/)` \\|").FindAllStringSubmatch(architecture(t), -1) {
		layers = append(layers, match[1])
	}
	layerOf := func(dir string) int {
		return slices.IndexFunc(layers, func(layer string) bool { return strings.HasPrefix(dir+"/", layer) })
	}
	for dir, imports := range library(t) {
		for _, imported := range imports {
			if layerOf(dir) < 0 || layerOf(imported) < layerOf(dir) {
				t.Errorf("%s imports %s, which is not below it in architecture.md", dir, imported)
			}
		}
	}
}

func TestEveryInternalPackageIsInItsGroup(t *testing.T) {
	page := architecture(t)
	for dir := range library(t) {
		group, name := path.Split(dir)
		_, section, isGroup := strings.Cut(page, "\n### `"+group+"`")
		section, _, _ = strings.Cut(section, "\n#")
		if strings.HasPrefix(dir, "internal/") && (isGroup && !strings.Contains(section, "`"+name+"`") || !strings.Contains(page, name+"`") && !strings.Contains(page, name+"/`")) {
			t.Errorf("architecture.md does not show %s", dir)
		}
	}
}
