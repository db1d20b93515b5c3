package browser

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func TestAReportOpensOnItsVerdictAndOneLineForEachFinding(t *testing.T) {
	p := openFile(t, filepath.Join(pages, "findings", "index.html"))
	p.want("header", "Findings: 50", "80 cases", "1 note", "shard 1/200", "2026-03-04", "steadyenv audit --name")
	p.wantTrue(`document.querySelectorAll(".index li").length === 50 && document.querySelector(".index li").getBoundingClientRect().bottom < innerHeight`)
	p.wantTrue(`[...document.querySelectorAll("a[href^='#']")].every((link) => document.querySelector(link.hash))`)
	p.want("#finding-1 del", "expected 1")
	p.want("#grades", "wrong for good")
	p.want("main table", "spec.field399")
}

func TestAReportKeepsTextAsText(t *testing.T) {
	for name, verdict := range map[string]string{"findings": "Findings", "unjudged": "Could not judge"} {
		p := openFile(t, filepath.Join(pages, name, "index.html"))
		p.want("h1", verdict)
		p.want("main", "</pre><img src=x")
		p.wantTrue(`document.images.length === 0`)
	}
}

func TestTheKeyboardLeadsToATimelineAndBackInAMovedFolder(t *testing.T) {
	moved := filepath.Join(t.TempDir(), "an artifact #1")
	if err := os.CopyFS(moved, os.DirFS(filepath.Join(pages, "findings"))); err != nil {
		t.Fatal(err)
	}
	p := openFile(t, filepath.Join(moved, "index.html"))
	p.do(chromedp.KeyEvent(kb.Tab+kb.Tab+kb.Enter), chromedp.WaitVisible("#finding-2:target", chromedp.ByQuery))
	p.do(chromedp.Focus("#finding-2 a[href$='.html']", chromedp.ByQuery), chromedp.KeyEvent(kb.Enter), chromedp.WaitVisible(chosen, chromedp.ByQuery))
	p.want(chosen, "created Pod ns/p1")
	p.do(chromedp.Focus("#back", chromedp.ByQuery), chromedp.KeyEvent(kb.Enter), chromedp.WaitVisible("#finding-2:target", chromedp.ByQuery))
}

func TestAReportFitsANarrowDarkWindow(t *testing.T) {
	p := openFile(t, filepath.Join(pages, "findings", "index.html"))
	p.do(chromedp.EmulateViewport(375, 700), emulation.SetEmulatedMedia().WithFeatures([]*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}}))
	p.eval(`document.querySelectorAll("details").forEach((part) => (part.open = true))`)
	p.wantTrue(`document.documentElement.scrollWidth <= 375`)
	p.wantTrue(`parseInt(getComputedStyle(document.body).color.slice(4)) > 200`)
	p.wantTrue(`parseInt(getComputedStyle(document.querySelector("pre")).backgroundColor.slice(4)) < 60`)
}
