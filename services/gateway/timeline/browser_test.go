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
	"github.com/chromedp/chromedp"
)

var screenshots = flag.String("screenshots", "", "save pictures of the page in this `directory`")

// tab is a page in a real Chromium. Its test fails if the page throws, or tries what its policy forbids.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func browse(t *testing.T) *tab {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("there is no chromium on PATH")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, timeUp := context.WithTimeout(context.Background(), 3*time.Minute)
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

// await waits until an expression holds, in which $ and $$ select one element and all.
func (p *tab) await(expression string) {
	p.t.Helper()
	script := fmt.Sprintf(`(($, $$) => { try { return Boolean(%s) } catch { return false } })(s => document.querySelector(s), s => [...document.querySelectorAll(s)])`, expression)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		holds, err := chromedp.Run(p.ctx, chromedp.Evaluate[bool](script))
		if p.must(err); holds {
			return
		}
	}
	text, _ := chromedp.Run(p.ctx, chromedp.Evaluate[string]("document.body.innerText"))
	p.t.Fatalf("never true: %s\nThe page says:\n%.3000s", expression, text)
}

func (p *tab) shows(selector, text string) {
	p.t.Helper()
	p.await(fmt.Sprintf(`$$(%q).some(e => e.checkVisibility() && e.textContent.includes(%q))`, selector, text))
}

// activate follows a link, or presses a button, from the keyboard.
func (p *tab) activate(selector string) {
	p.t.Helper()
	p.await(fmt.Sprintf(`($(%q).focus(), document.activeElement === $(%[1]q))`, selector))
	p.press("\r")
}

// inEveryLook checks that the page follows the colour scheme and never scrolls sideways.
func (p *tab) inEveryLook(name string) {
	p.t.Helper()
	for _, look := range []struct {
		name, scheme string
		width        int64
	}{{"narrow", "light", 360}, {"dark", "dark", 1200}, {"light", "light", 1200}} {
		_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}}})
		p.must(err)
		p.do(chromedp.EmulateViewport(look.width, 700))
		p.await(fmt.Sprintf(`document.documentElement.scrollWidth === %d && getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128 === %t`, look.width, look.scheme == "dark"))
		if *screenshots != "" {
			picture, err := chromedp.Run(p.ctx, chromedp.FullScreenshot(100))
			p.must(err)
			p.must(errors.Join(os.MkdirAll(*screenshots, 0o755), os.WriteFile(filepath.Join(*screenshots, name+"-"+look.name+".png"), picture, 0o600)))
		}
	}
}
