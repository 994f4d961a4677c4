package ops_test

import (
	"context"
	"errors"
	"flag"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
)

var screenshots = flag.String("screenshots", "", "a directory for pictures of the pages")

func TestBrowserResendsADeadRun(t *testing.T) {
	browser := testenv.Program(t, "chromium")
	s := newShop(t)
	s.bankOpen.Store(true)
	s.order("order-4710", 2)
	s.bankOpen.Store(false)
	s.order("order-4711", 12)
	s.notify("the mail server", map[string]string{"x-customer": "c-204"})
	s.awaitLetters(1)
	server := httptest.NewServer(s.handler)
	defer server.Close()

	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(browser), chromedp.WindowSize(1200, 800), chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := chromedp.NewExecAllocator(t.Context(), options...)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()

	// look does something, waits for the page that follows, and returns its text.
	look := func(name string, action chromedp.Action[chromedp.Void], awaited string) string {
		expect.NoError(t, chromedp.Do(ctx, action, chromedp.WaitVisible(awaited)))
		if *screenshots != "" {
			png, err := chromedp.Run(ctx, chromedp.CaptureScreenshot())
			expect.NoError(t, errors.Join(err, os.WriteFile(filepath.Join(*screenshots, name+".png"), png, 0o600)))
		}
		text, err := chromedp.Run(ctx, chromedp.Text("main"))
		expect.NoError(t, err)
		return text
	}
	home := strings.Replace(server.URL, "//", "//operator:"+token+"@", 1) + "/admin/ui/"
	expect.Contains(t, look("overview", chromedp.Navigate(home), ".tiles"), "notify", "cannot reach the mail server")
	expect.Contains(t, look("runs", chromedp.Click(`nav a[href="runs"]`), `select[name="state"]`), "order-4710", "order-4711")
	expect.Contains(t, look("dead", chromedp.Click(`nav a[href="dead"]`), "article"), "c-204")
	expect.Contains(t, look("run", chromedp.Click(`article a[href^="run?"]`), ".steps"), "order-4711", "503 Service Unavailable", "12 × reserve-item", "pending")
	s.bankOpen.Store(true)
	done := look("done", chromedp.Click(`button[value="resend"]`), "h1 .badge.done") // the page refreshes itself
	expect.Contains(t, done, `"type": "payment"`)
	expect.Lacks(t, done, "pending")
}
