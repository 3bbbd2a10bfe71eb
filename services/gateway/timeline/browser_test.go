package timeline_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
)

var (
	screenshots = flag.String("screenshots", "", "save pictures of the page in this `directory`")
	patience    = flag.Duration("patience", time.Minute, "how long to wait for the page to show something")
)

// tab is a page in a real Chromium. Its test fails if the page throws, or tries what its policy forbids.
type tab struct {
	t   testing.TB
	ctx context.Context
}

func browse(t testing.TB) *tab {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("there is no chromium on PATH")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true), chromedp.Flag("disable-smooth-scrolling", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, timeUp := context.WithTimeout(context.Background(), 8*time.Minute)
	ctx, quit := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var listening sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		quit()
		timeUp()
		listening.Wait()
	})
	p := &tab{t, ctx}
	p.do(chromedp.EmulateViewport(1200, 700))
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for m, err := range messages {
			// The browser notes every refused request, and the tests cause some.
			if err == nil && !strings.HasPrefix(m.Text, "Failed to load resource") {
				t.Errorf("the browser's console says: %s", m.Text)
			}
		}
	})
	return p
}

func (p *tab) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	p.must(chromedp.Do(p.ctx, steps...))
}

func (p *tab) visit(url string) { p.do(chromedp.Navigate(url)) }

func (p *tab) press(keys string) { p.do(chromedp.KeyEvent(keys)) }

// prelude lets an expression select one element with $ and all with $$, and ask whether one's top is on the screen.
const prelude = `const $ = s => document.querySelector(s), $$ = s => [...document.querySelectorAll(s)],
	onScreen = e => e.checkVisibility() && e.getBoundingClientRect().top >= 0 && e.getBoundingClientRect().top < innerHeight;`

// await waits until an expression holds.
func (p *tab) await(format string, args ...any) {
	p.t.Helper()
	expression := fmt.Sprintf(format, args...)
	script := fmt.Sprintf(`(() => { %s try { return Boolean(%s) } catch { return false } })()`, prelude, expression)
	for deadline := time.Now().Add(*patience); time.Now().Before(deadline); time.Sleep(40 * time.Millisecond) {
		if holds, _ := chromedp.Run(p.ctx, chromedp.Evaluate[bool](script)); holds { // a page that is being left gives an error
			return
		}
	}
	p.t.Fatalf("never true: %s\nThe page says:\n%.3000s", expression, value[string](p, "location.hash + document.body.innerText"))
}

func value[T any](p *tab, expression string) T {
	p.t.Helper()
	v, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](fmt.Sprintf(`(() => { %s return %s })()`, prelude, expression)))
	p.must(err)
	return v
}

// point brings an element on the screen, and returns its middle once nothing covers that.
func (p *tab) point(selector string) (x, y float64) {
	p.t.Helper()
	p.await(`((e) => {
		e.scrollIntoView({block: "nearest"});
		const box = e.getClientRects()[0];
		window.middle = [box.x + box.width / 2, box.y + box.height / 2];
		return e.contains(document.elementFromPoint(...middle));
	})($(%q))`, selector)
	middle := value[[2]float64](p, "middle")
	return middle[0], middle[1]
}

// click presses and releases the mouse's button over the middle of an element.
func (p *tab) click(selector string) {
	p.t.Helper()
	p.do(chromedp.MouseClickXY(p.point(selector)))
}

// wheel turns the mouse's wheel over a point. The browser wants both deltas, and a 0 is not sent.
func (p *tab) wheel(x, y, pixels float64) {
	p.t.Helper()
	p.do(chromedp.MouseEvent("mouseWheel", x, y, func(e *input.DispatchMouseEventParams) { e.DeltaX, e.DeltaY = 1, pixels }))
}

// back is the browser's Back button.
func (p *tab) back() {
	p.t.Helper()
	history, err := chromedp.Run(p.ctx, chromedp.NavigationEntries())
	p.must(err)
	_, err = chromedp.Call(p.ctx, page.NavigateToHistoryEntry, page.NavigateToHistoryEntryParams{EntryID: history.Entries[history.CurrentIndex-1].ID})
	p.must(err)
}

// window opens another window of the browser, which closes with the test.
func (p *tab) window(url string) *tab {
	p.t.Helper()
	ctx, closeWindow := chromedp.NewContext(p.ctx, chromedp.WithNewWindow(true))
	p.t.Cleanup(closeWindow)
	other := &tab{p.t, ctx}
	other.visit(url)
	return other
}

// lists waits until the list has just these sessions.
func (p *tab) lists(ids string) {
	p.t.Helper()
	p.await(`!$("[aria-busy]") && $$(".sessions a.id").map(a => a.text).join() === %q`, ids)
}

func (p *tab) shows(selector, text string) {
	p.t.Helper()
	p.await(`$$(%q).some(e => e.checkVisibility() && e.textContent.includes(%q))`, selector, text)
}

// activate follows a link, or presses a button, from the keyboard.
func (p *tab) activate(selector string) {
	p.t.Helper()
	p.await(`($(%q).focus(), document.activeElement === $(%[1]q))`, selector)
	p.press("\r")
}

// inEveryLook checks that the page follows the colour scheme and never scrolls sideways.
func (p *tab) inEveryLook(name string) {
	p.t.Helper()
	for _, look := range []struct {
		name, scheme string
		width        int64
		pictureOnly  bool // the other two check its width and its colours
	}{{"narrow-light", "light", 360, true}, {"narrow-dark", "dark", 360, false}, {"wide-dark", "dark", 1200, true}, {"wide-light", "light", 1200, false}} {
		if look.pictureOnly && *screenshots == "" {
			continue
		}
		_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}}})
		p.must(err)
		p.do(chromedp.EmulateViewport(look.width, 700))
		p.await(`document.documentElement.scrollWidth === %d && getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128 === %t`, look.width, look.scheme == "dark")
		// A duration stays on one line with its unit.
		p.await(`$$(".waterfall .number").every(e => e.offsetHeight < 30 && e.scrollWidth <= e.clientWidth)`)
		if *screenshots != "" {
			picture, err := chromedp.Run(p.ctx, chromedp.FullScreenshot(100))
			p.must(err)
			p.must(errors.Join(os.MkdirAll(*screenshots, 0o755), os.WriteFile(filepath.Join(*screenshots, name+"-"+look.name+".png"), picture, 0o600)))
		}
	}
}
