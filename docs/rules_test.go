package docs

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/steadyenv/steadyenv/internal/search/excuses"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

var update = flag.Bool("update", false, "write rules.md anew")

func rulesPage() string {
	page := `# Rules and excuses

<!-- This page is generated from the rules by "go test ./docs -update". -->

[Audit](auditing.md) and [Explore](exploring.md) judge every run by these rules. ` + "`steadyenv explain NAME`" + ` prints one, with its excuses. The gravest come first.

| Rule | Grade | What breaks it | Remedy |
|---|---|---|---|
`
	for _, rule := range rules.All {
		page += fmt.Sprintf("| `%s` | %s | %s | %s |\n", rule.Name, rule.Grade, rule.Doc, rule.Remedy)
	}
	page += `
## Excuses

An excuse makes a finding a note, which fails nothing. Each rests on an experiment or on a convention of Kubernetes' API. The report counts how often each was used.

| Excuse | The evidence |
|---|---|
`
	for _, excuse := range excuses.All {
		page += fmt.Sprintf("| `%s` | %s |\n", excuse.Name, excuse.Doc)
	}
	return page
}

func TestThePageOfRulesIsCurrent(t *testing.T) {
	if *update {
		if err := os.WriteFile("rules.md", []byte(rulesPage()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if page, err := os.ReadFile("rules.md"); err != nil || string(page) != rulesPage() {
		t.Errorf("rules.md is out of date; run `go test ./docs -update` (%v)", err)
	}
}
