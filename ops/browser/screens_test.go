package browser

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/ops/internal/shop"
	"github.com/subscriber/subscriber/recipe"
)

var screenshots = flag.String("screenshots", "", "a directory for pictures of the pages")

// squeezed lists what runs off the screen, and the cells that are too narrow for their text.
const squeezed = `[...document.querySelectorAll("body *")].filter(e => {
	const box = e.getBoundingClientRect();
	return box.right > document.documentElement.clientWidth + 1 || e.tagName === "TD" && e.innerText.length > 24 && box.width < 90;
}).map(e => e.outerHTML.slice(0, 100))`

func fitsEveryScreen(t *testing.T, s *shop.Shop, b *tab) {
	const long = "order-2f1c9a7e-54b0-4c59-9d0e-7b1f6c3a8e42"
	s.Mended.Store(true)
	for i, body := range shop.Orders(6) {
		id := fmt.Sprint("bill-", 4700+i)
		s.Send("invoice", subscriber.Message{Body: []byte(body)})
		s.Start(shop.Billing, id, shop.Order{})
		s.Await(id, recipe.Done)
	}
	s.Mended.Store(false)
	s.Send("export", subscriber.Message{})
	s.Kill("notify", shop.Orders(2)...)
	s.Start(shop.Billing, "bill-4711", shop.Order{Customer: "c-204", Items: 3})
	s.Await("bill-4711", recipe.Dead)
	s.Start(shop.Checkout, long, shop.Order{Customer: "c-204", Items: 2})
	s.Await(long, recipe.Waiting)
	b.visit("")
	b.press(`button[aria-label="Pause archive"]`)
	b.visit("dead?handler=notify")
	letter := evaluate[string](b, `document.querySelector("article h3 a").getAttribute("href")`)

	for name, path := range map[string]string{
		"overview": "", "runs": "runs", "run-dead": "run?id=bill-4711", "run-waiting": "run?id=" + long, "cancel": "cancel?id=" + long,
		"dead": "dead", "letter": letter, "bulk": "bulk?action=purge&handler=notify",
	} {
		b.visit(path)
		for _, width := range []int64{390, 1000, 1280} {
			b.do(chromedp.EmulateViewport(width, 800))
			expect.Equal(t, fmt.Sprint(name, " at ", width), evaluate[[]string](b, squeezed), []string{})
			if *screenshots != "" {
				b.photograph(fmt.Sprint(name, "-", width))
			}
		}
	}
}

func (b *tab) photograph(name string) {
	for _, scheme := range []string{"light", "dark"} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		expect.NoError(b.t, err)
		png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		expect.NoError(b.t, err)
		expect.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+scheme+".png"), png, 0o600))
	}
}
