package tap

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestAFullLedgerSaysSo(t *testing.T) {
	g, tap := NewWithT(t), newTap()
	through := tap.Link(t.Context()).Wrap(answering(200, "{}"))
	g.Expect(ask(t.Context(), through, "GET /api/v1/pods", "")).Error().To(Succeed())
	for len(tap.ledger) < maxLedger-1 {
		tap.ledger = append(tap.ledger, tap.ledger[0])
	}
	for _, want := range []OmegaMatcher{Succeed(), MatchError(ContainSubstring("100001 requests"))} {
		g.Expect(ask(t.Context(), through, "GET /api/v1/pods", "")).Error().To(Succeed())
		_, err := tap.Ledger()
		g.Expect(err).To(want)
	}
}
