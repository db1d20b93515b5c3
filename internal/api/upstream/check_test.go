package upstream

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

func TestTheLinkedLibrariesHaveEveryName(t *testing.T) {
	g := NewWithT(t)
	g.Expect(Check()).To(Succeed())
	g.Expect(CheckLog()).To(Succeed())
	g.Expect(lacks(t, TestLock, TestOutput)).To(BeEmpty())
}

func TestANameThatHasChangedIsNamed(t *testing.T) {
	defer func(limit time.Duration) { specimenLimit = limit }(specimenLimit)
	specimenLimit = 100 * time.Millisecond
	missing := lacks(&webhook.DefaultServer{}, WebhookStarted, Field[int]("mu"), AnyField("renamed"))
	NewWithT(t).Expect(refuse(append(missing, missingFunctions([]string{"cache.renamedWatch"})...))).To(MatchError(And(
		ContainSubstring("the field mu of *webhook.DefaultServer, the field renamed of *webhook.DefaultServer, the function cache.renamedWatch."),
		ContainSubstring("use controller-runtime v0.23"), Not(ContainSubstring("started")),
	)))
}
