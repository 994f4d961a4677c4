package browser

import (
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/ops/internal/shop"
)

// startBrowser starts a Chromium that can reach nothing but loopback.
func startBrowser(t *testing.T) context.Context {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.Program(t, "chromium")), chromedp.UserDataDir(profile(t)), chromedp.WSURLReadTimeout(time.Minute),
		chromedp.DisableGPU, chromedp.NoFirstRun, chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-sync", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	expect.NoError(t, chromedp.Do(ctx))
	return ctx
}

// profile is not t.TempDir, whose removal fails the test if Chromium's helpers are still writing.
func profile(t *testing.T) string {
	dir, err := os.MkdirTemp("", "chromium")
	expect.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// A tab shows the dashboard of a shop.
type tab struct {
	t       *testing.T
	browser context.Context
	home    string

	ctx   context.Context
	close context.CancelFunc
}

func openTab(t *testing.T, browser context.Context, s *shop.Shop) *tab {
	server := httptest.NewServer(s.Handler)
	t.Cleanup(server.Close)
	b := &tab{t: t, browser: browser, home: strings.Replace(server.URL, "//", "//alex:"+shop.Token+"@", 1) + "/admin/ui/"}
	b.open()
	return b
}

func (b *tab) open() {
	ctx, closeTab := chromedp.NewContext(b.browser)
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	b.ctx = ctx
	b.close = closeTab
	b.t.Cleanup(cancel)
	b.t.Cleanup(closeTab)
	b.do(chromedp.EmulateViewport(1280, 800))
}

func (b *tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	expect.NoError(b.t, chromedp.Do(b.ctx, actions...))
}

func evaluate[T any](b *tab, script string) T {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	expect.NoError(b.t, err)
	return result
}

// visit opens a page and returns its text.
func (b *tab) visit(path string) string {
	b.t.Helper()
	b.do(chromedp.Navigate(b.home + path))
	return b.text("main")
}

// follow does something that leads to another page, and returns the text of that.
func (b *tab) follow(action chromedp.Action[chromedp.Void]) string {
	b.t.Helper()
	_, err := chromedp.RunResponse(b.ctx, action)
	expect.NoError(b.t, err)
	return b.text("main")
}

func (b *tab) press(selector string) string {
	b.t.Helper()
	return b.follow(chromedp.Click(selector))
}

// text returns what can be seen of the elements that match, with single spaces.
func (b *tab) text(selector string) string {
	b.t.Helper()
	all := evaluate[string](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText).join(" ")`, selector))
	return strings.Join(strings.Fields(all), " ")
}

func (b *tab) count(selector string) int {
	b.t.Helper()
	return evaluate[int](b, fmt.Sprintf(`document.querySelectorAll(%q).length`, selector))
}

// await waits until the page, which updates itself, has a text in the elements that match.
func (b *tab) await(selector, want string) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(b.text(selector), want); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("%q never came to %s in: %s", want, selector, b.text("main"))
		}
	}
}
