// Package browser opens the timeline and the report in Chromium. It is a module of its own, so that the library needs no browser driver.
package browser

import (
	"context"
	"fmt"
	"log"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

var (
	pages   string
	browser context.Context
)

func TestMain(m *testing.M) {
	if err := withBrowser(m); err != nil {
		log.Fatal(err)
	}
}

func withBrowser(m *testing.M) (err error) {
	if pages, err = os.MkdirTemp("", "steadyenv-pages-"); err != nil {
		return err
	}
	defer os.RemoveAll(pages)
	writers := exec.Command("go", "test", "-C", "../..", "-count=1", "-run=^TestSavePages$", "./internal/report/timeline", "./internal/search/report")
	writers.Env = append(os.Environ(), "SAVE_PAGES="+pages)
	if out, err := writers.CombinedOutput(); err != nil {
		return fmt.Errorf("writing the pages: %w\n%s", err, out)
	}
	// chromedp finds the browser on PATH, and turns its sandbox off only for root.
	allocator, release := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.DisableGPU, chromedp.WindowSize(1280, 720), chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("disable-smooth-scrolling", true), // an animation would still run when a test presses its next key
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"))...)
	defer release()
	browser, release = chromedp.NewContext(allocator)
	defer release()
	if err := chromedp.Run(browser); err != nil {
		return fmt.Errorf("starting Chromium: %w", err)
	}
	m.Run()
	return nil
}

// tab is an open page. Its test fails if a script throws, or if the page asks for anything outside its folder.
type tab struct {
	*testing.T
	ctx context.Context
}

func open(t *testing.T, name string) tab {
	return openFile(t, filepath.Join(pages, name, "timeline.html"))
}

func openFile(t *testing.T, file string) tab {
	ctx, closeTab := chromedp.NewContext(browser)
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	folder := (&url.URL{Scheme: "file", Path: filepath.Dir(file) + "/"}).String()
	var trouble sync.Map
	chromedp.ListenTarget(ctx, func(event any) {
		switch event := event.(type) {
		case *runtime.EventExceptionThrown:
			trouble.Store(event.ExceptionDetails.Error(), nil)
		case *network.EventRequestWillBeSent:
			if !strings.HasPrefix(event.Request.URL, folder) || !strings.HasSuffix(event.Request.URL, ".html") {
				trouble.Store("a request for "+event.Request.URL, nil)
			}
		}
	})
	t.Cleanup(func() {
		cancel()
		closeTab()
		for text := range trouble.Range {
			t.Error(text)
		}
	})
	p := tab{t, ctx}
	p.do(chromedp.Navigate(folder + filepath.Base(file)))
	return p
}

func (p tab) do(actions ...chromedp.Action) {
	p.Helper()
	if err := chromedp.Run(p.ctx, actions...); err != nil {
		p.Fatal(err)
	}
}

func (p tab) eval(expression string) (text string) {
	p.Helper()
	p.do(chromedp.Evaluate("String("+expression+")", &text))
	return text
}

// want checks that the elements of a selector have all the texts between them.
func (p tab) want(selector string, texts ...string) {
	p.Helper()
	got := p.eval(fmt.Sprintf("[...document.querySelectorAll(%q)].map((e) => e.textContent).join('\\n')", selector))
	for _, text := range texts {
		if !strings.Contains(got, text) {
			p.Errorf("%s lacks %q:\n%s", selector, text, got)
		}
	}
}

func (p tab) wantTrue(expression string) {
	p.Helper()
	if p.eval(expression) != "true" {
		p.Errorf("this does not hold: %s", expression)
	}
}

func (p tab) clickRow(text string) {
	p.Helper()
	p.do(chromedp.Click(fmt.Sprintf(`(//div[@role="option"][contains(., %q)])[1]`, text)))
}

const chosen = "[aria-selected=true]"

func TestOpensWhereTheStoryPoints(t *testing.T) {
	p := open(t, "small")
	p.want("#story", "likeliest cause")
	p.want("#lanes", "test", "widget of shop", "kube-controller-manager")
	p.want(chosen, "deleted Pod ns/p1")
	p.want("#detail", "a predicate dropped the event")
}

func TestClicksAndKeysFollowCauses(t *testing.T) {
	p := open(t, "small")
	p.do(chromedp.KeyEvent(kb.Home))
	p.clickRow("patched Pod ns/p0")
	p.want("#detail table", "status.conditions[type=Ready].status", `+ "Running"`)
	p.want(".linked", "reconcile ns/w0")
	p.wantTrue(`document.querySelectorAll("#drawing .arrow").length === 1`)
	p.do(chromedp.KeyEvent(kb.ArrowRight))
	p.want("#detail", "Pod ns/p0 changed", "get Widget ns/w0 from the cache", "status.ready: (none) -> 1", "succeeded")
	p.do(chromedp.KeyEvent(kb.ArrowLeft))
	p.want(chosen, "patched Pod ns/p0")
	p.do(chromedp.KeyEvent(kb.ArrowUp + kb.ArrowUp))
	p.want("#detail", "Widget ns/w0 was created", "making a pod")
}

func TestFilterAndSearch(t *testing.T) {
	p := open(t, "small")
	p.do(chromedp.SetValue("#object", "Pod ns/p1"))
	p.want("#rows", "created Pod ns/p1", "reconcile ns/w1")
	p.wantTrue(`!/w0|p0/.test(document.getElementById("rows").textContent)`)
	p.do(chromedp.Evaluate(`document.getElementById("object").value = ""`, nil), chromedp.KeyEvent("/"), chromedp.KeyEvent(kb.Backspace+"MAKING pod")) // the driver types the slash as well
	p.want("#count", "2 of")
	p.do(chromedp.KeyEvent(kb.Enter))
	p.want("#detail", "making a pod", "reconcile ns/w0")
}

func TestTextStaysText(t *testing.T) {
	p := open(t, "hostile")
	for _, selector := range []string{"#failure", "#story", "#rows", "#detail", "#object"} {
		p.want(selector, "</script><img src=x")
	}
	p.wantTrue(`document.images.length === 0 && document.title === "hostile"`)
}

func TestEmptyHistory(t *testing.T) {
	p := open(t, "empty")
	p.do(chromedp.KeyEvent(kb.ArrowDown + kb.ArrowLeft))
	p.want("#count", "0 of 0")
	p.want("#nothing", "Nothing was recorded")
}

func TestLargeHistoryDrawsOnlyWhatIsInSight(t *testing.T) {
	p := open(t, "large")
	p.do(chromedp.Click("#minor"), chromedp.KeyEvent(kb.Home))
	p.want(chosen, "created Widget ns/w0")
	p.do(chromedp.KeyEvent(kb.End))
	p.want(chosen, "succeeded")
	p.wantTrue(`document.querySelectorAll(".row").length < 100 && parseInt(document.getElementById("count").textContent) > 80000`)
	p.Logf("loading took %s ms", p.eval(`Math.round(performance.getEntriesByType("navigation")[0].duration)`))
}

func TestFollowsTheColourScheme(t *testing.T) {
	p := open(t, "small")
	for scheme, lighter := range map[string]string{"light": "backgroundColor", "dark": "color"} {
		p.do(emulation.SetEmulatedMedia().WithFeatures([]*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}))
		p.wantTrue(`parseInt(getComputedStyle(document.body).` + lighter + `.slice(4)) > 200`)
	}
}
