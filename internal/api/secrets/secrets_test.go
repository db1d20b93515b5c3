package secrets

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"runtime"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

func knowing(values ...string) Hider {
	k := In(nil)
	for _, value := range values {
		k.Add(&corev1.Secret{StringData: map[string]string{"key": value}})
	}
	return NewHider(k)
}

func TestAValueIsHiddenHoweverItIsSpelled(t *testing.T) {
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	for _, value := range []string{
		"swordfish-4711", `a "b" <c> & d/é`, "-----BEGIN-----\r\n  swordfish-4711\r\nsecond line\r\n", "\x00\x01\xfe\xffbinary",
		strings.Repeat(`long "é" `, 40) + "end",
	} {
		asJSON, _ := json.Marshal(value)
		for how, text := range map[string]string{
			"plain": value, "quoted": fmt.Sprintf("%q", value), "JSON": string(asJSON), "bytes": fmt.Sprintf("%v", []byte(value)),
			"indented": strings.ReplaceAll(value, "\n", "\n    "), "in a URL": url.QueryEscape(value), "base64": encode(value),
			"in base64, 1": encode("u" + value), "in base64, 2": encode("u:" + value), "in base64, 3": encode("us:" + value),
		} {
			hidden := knowing(value).Hide("before " + text + " after")
			// Only what surrounds the value may stay.
			rest := strings.Join(strings.Fields(strings.NewReplacer("(a secret)", "", "before", "", "after", "").Replace(hidden)), "")
			if !strings.HasPrefix(hidden, "before ") || !strings.HasSuffix(hidden, " after") || len(rest) > 12 || hidden == "before "+text+" after" {
				t.Errorf("%q, %s: %q", value, how, hidden)
			}
		}
	}
}

func TestWhatIsHiddenAndWhatStays(t *testing.T) {
	long := strings.Repeat("0123456789", 20)
	h := knowing("short", "swordfish", "swordfish-4711", long, "secrets")
	for text, want := range map[string]string{
		"short swordfis secrets":          "short swordfis secrets",
		"swordfish-4711!":                 "(a secret)!",
		"cut: swordfi...":                 "cut: (a secret)...",
		long[:100]:                        "(a secret)",
		"\x1b[2Ja\x00\u009b\tb\r\nc\rd\n": `\x1b[2Ja\x00\u009b` + "\tb\nc" + `\rd` + "\n",
	} {
		NewWithT(t).Expect(h.Hide(text)).To(Equal(want))
	}
	NewWithT(t).Expect(h.Numbered().Hide("swordfish-4711 swordfish swordfish-4711")).To(Equal("(secret 1) (secret 2) (secret 1)"))
}

func TestAValueOutlastsTheHistory(t *testing.T) {
	g, log := NewWithT(t), history.NewLog("")
	k, login := Follow(log), history.Object{Resource: Resource, Name: "login"}
	err := NewHider(k).Wrap(fmt.Errorf("swordfish, hunter22, postgres: %w", io.EOF))
	log.Add(history.Record{Request: &history.Request{Object: login, Body: []byte(`{"stringData": {"a": "swordfish", "b": "postgres"}}`)}})
	log.Add(history.Record{Change: &history.Change{Object: login, Before: []byte(`{"apiVersion": "v1", "kind": "Secret", "data": {"a": "aHVudGVyMjI="}}`)}})
	k.CatchUp()
	log.Add(history.Record{Change: &history.Change{Object: history.Object{Resource: "pods", Name: "postgres-0"}, After: make([]byte, history.MaxBytes)}})
	g.Expect(err).To(MatchError("(a secret), (a secret), postgres: EOF"))
	g.Expect(errors.Is(err, io.EOF)).To(BeTrue())
}

func TestALargeValueCostsNothingUntilItIsSeen(t *testing.T) {
	g, large := NewWithT(t), strings.Repeat("<", 1<<20)
	h := knowing(large)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	g.Expect(h.Hide("an ordinary line")).To(Equal("an ordinary line"))
	runtime.ReadMemStats(&after)
	g.Expect(after.TotalAlloc - before.TotalAlloc).To(BeNumerically("<", len(large)))
	g.Expect(h.Hide(large) == "(a secret)").To(BeTrue())
}
