package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"

	yamlv3 "go.yaml.in/yaml/v3"
)

// maxDepth is several times that of the deepest real CRDs. Lists and schemas
// are decoded once for each level, so depth multiplies the time.
const maxDepth = 256

// depth returns how deeply a JSON text is nested.
func depth(text []byte) (deepest int) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	for level := 0; ; deepest = max(deepest, level) {
		switch token, err := decoder.Token(); {
		case err != nil:
			return deepest
		case token == json.Delim('{') || token == json.Delim('['):
			level++
		case token == json.Delim('}') || token == json.Delim(']'):
			level--
		}
	}
}

// aliasGrowth is how many times its size a file may become through YAML aliases, beyond a first MiB.
const aliasGrowth = 32

// checkAliases measures a text with its aliases expanded, without expanding them.
func checkAliases(text []byte) error {
	if !bytes.ContainsRune(text, '&') || !bytes.ContainsRune(text, '*') {
		return nil
	}
	limit := min(MaxFileSize, 1<<20+aliasGrowth*len(text))
	sizes := map[*yamlv3.Node]int{}
	var size func(*yamlv3.Node) int
	size = func(n *yamlv3.Node) int {
		if n.Alias != nil {
			return sizes[n.Alias] // an anchor comes before its aliases
		}
		total := len(n.Value) + 1
		for _, child := range n.Content {
			total = min(total+size(child), limit+1)
		}
		if n.Anchor != "" {
			sizes[n] = total
		}
		return total
	}
	decoder := yamlv3.NewDecoder(bytes.NewReader(text))
	for total := 0; total <= limit; {
		var doc yamlv3.Node
		if decoder.Decode(&doc) != nil {
			return nil // the end, or an error that the parser proper will word
		}
		total += size(&doc)
	}
	return fmt.Errorf("too large: its YAML aliases expand it past %d MiB, the limit for a file of its size", limit>>20)
}
