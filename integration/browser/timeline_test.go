package browser

import (
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func (p tab) await(expression string) {
	p.Helper()
	p.do(chromedp.Poll(expression, nil, chromedp.WithPollingTimeout(0)))
}

func TestTheStoryIsWholeAndLeadsToItsRows(t *testing.T) {
	p := open(t, "several")
	p.want("#lanes", "widget of shop", "gadget of shop")
	p.want("#headline", "likeliest cause", "the hinge is stuck")
	p.wantTrue(`document.getElementById("back").getAttribute("href") === "../index.html"`)
	p.wantTrue(`(({ scrollHeight, clientHeight }) => scrollHeight <= clientHeight)(document.getElementById("story"))`)
	p.do(chromedp.Click(`//div[@id="text"]//a[starts-with(., "last, the test") or starts-with(., "last in")]`))
	p.want(chosen, "updated Widget ns/w0", "shop_test.go:10")
	p.want("#detail", "and 25 more", "Changed fields (28)")
	p.want(".row.bad", "failed: the hinge is stuck")
}

func TestTheDetailsScrollByThemselves(t *testing.T) {
	p := open(t, "several")
	p.clickRow("updated Widget ns/w0")
	p.wantTrue(`document.querySelector("#detail .link").offsetTop < document.querySelector("#detail table").offsetTop`)
	p.do(chromedp.KeyEvent(kb.Tab), chromedp.KeyEvent(kb.PageDown))
	p.await(`document.getElementById("detail").scrollTop > 0`)
	p.want(chosen, "updated Widget ns/w0")
	p.do(chromedp.KeyEvent(kb.Escape + kb.ArrowDown + kb.ArrowUp))
	p.wantTrue(`document.getElementById("detail").scrollTop === 0`)
}

func TestRightLeadsOnAndLeftUndoesIt(t *testing.T) {
	p := open(t, "several")
	p.clickRow("created Service ns/idle")
	p.do(chromedp.KeyEvent(kb.ArrowRight))
	p.want(chosen, `created Gadget ns/far in cluster "island"`)
	p.do(chromedp.KeyEvent(kb.ArrowRight + kb.ArrowRight))
	p.want(chosen, "reconcile ns/far: asked to run again in 1h")
	p.want("#hint", "no known effect")
	p.do(chromedp.KeyEvent(kb.ArrowLeft + kb.ArrowLeft))
	p.want(chosen, "created Service ns/idle")
}

func TestALinkKeepsTheFilterAndBackReturns(t *testing.T) {
	p := open(t, "several")
	p.do(chromedp.SetValue("#object", "Service ns/idle"))
	p.clickRow("reconcile ns/w0")
	p.do(chromedp.Click(`//button[contains(., "created Gadget")]`))
	p.want(chosen, "created Gadget", "not in the filter")
	p.want("#count", "2 of")
	p.do(chromedp.Reload())
	p.want(chosen, "created Gadget")
	p.do(chromedp.Evaluate("history.back()", nil))
	p.await(`document.querySelector("[aria-selected=true]").textContent.includes("reconcile ns/w0")`)
	p.want("#count", "2 of")

	p.do(chromedp.SetValue("#object", "Event ns/routine"))
	p.want("#rows", "created Event ns/routine")
}

func TestSearchMarksWhatItFinds(t *testing.T) {
	p := open(t, "several")
	search := func(text string) {
		p.do(chromedp.Evaluate(`document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "/", bubbles: true }))`, nil), chromedp.KeyEvent(text))
	}
	search("null" + kb.Escape)
	p.want("#nothing", "No row matches")
	p.wantTrue(`document.activeElement.id === "scroller"`)
	search("HINGE" + kb.Escape)
	p.want("#rows mark", "hinge")
	search("spec.field27" + kb.Enter)
	p.want(chosen, "matches in its details")
	p.want("#detail mark", "spec.field27")
}

func TestNothingUntrueIsSaidOfABinary(t *testing.T) {
	p := open(t, "binary")
	p.do(chromedp.Click("#minor"))
	p.clickRow("created Widget")
	p.wantTrue(`!document.getElementById("detail").textContent.includes("handler")`)
	p.want("#rows", "killed on purpose", "Not Found")
	p.wantTrue(`[...document.querySelectorAll(".row.bad")].map((row) => row.textContent.includes("no luck")).join() === "true"`)
}

func TestANarrowWindowShowsTheRows(t *testing.T) {
	p := open(t, "several")
	p.do(chromedp.EmulateViewport(375, 700))
	p.await(`[...document.querySelectorAll(".row .text")].every((text) => text.getBoundingClientRect().left < 120)`)
	p.wantTrue(`document.documentElement.scrollWidth <= 375`)
}
