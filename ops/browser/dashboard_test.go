package browser

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/pause"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/ops/internal/shop"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/subscribertest"
)

var scenarios = map[string]func(*testing.T, *shop.Shop, *tab){
	"PurgesOnlyWhatItShowed":   purgesOnlyWhatItShowed,
	"ResendsAfterTheTabCloses": resendsAfterTheTabCloses,
	"ShowsWhatIsStuck":         showsWhatIsStuck,
	"UpdatesWithoutDisturbing": updatesWithoutDisturbing,
	"FitsEveryScreen":          fitsEveryScreen,
	"FindsOneOrder":            findsOneOrder,
	"KeepsItsPlaceInAList":     keepsItsPlaceInAList,
	"ListsLargeLettersUnread":  listsLargeLettersUnread,
	"TellsOnceWhatHappened":    tellsOnceWhatHappened,
	"ApprovesAndCancelsFlows":  approvesAndCancelsFlows,
	"PausesAndResumesAHandler": pausesAndResumesAHandler,
}

func TestDashboard(t *testing.T) {
	browser := startBrowser(t)
	runAll := func(t *testing.T, open func(*testing.T) *shop.Shop) {
		for name, scenario := range scenarios {
			t.Run(name, func(t *testing.T) {
				s := open(t)
				scenario(t, s, openTab(t, browser, s))
			})
		}
	}
	t.Run("SQLite", func(t *testing.T) {
		runAll(t, func(t *testing.T) *shop.Shop {
			db := sqlite.New(filepath.Join(t.TempDir(), "state.db"))
			return shop.Open(t, db, db.Queue("requests"))
		})
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		server := testenv.Postgres(t)
		runAll(t, func(t *testing.T) *shop.Shop {
			db := postgres.New(server.Database(t))
			return shop.Open(t, db, db.Queue("requests"))
		})
	})
}

func purgesOnlyWhatItShowed(t *testing.T, s *shop.Shop, b *tab) {
	s.Kill("notify", shop.Orders(20)...)
	s.Kill("invoice", shop.Orders(22)...)
	b.visit("dead")
	b.do(chromedp.SendKeys(`input[name="handler"]`, "notify")) // and Filter is not pressed
	expect.Contains(t, b.press(`button[formaction="bulk"][value="purge"]`), "Purge 20 dead letters?", "handler notify")
	s.Kill("notify", "died meanwhile")
	b.press("#confirm")
	b.await("h1", "finished")
	expect.Equal(t, "letters", s.Letters(), 23)
	expect.Contains(t, b.press(`#live a[href^="dead?"]`), "1 dead letter,", "died meanwhile")
}

func resendsAfterTheTabCloses(t *testing.T, s *shop.Shop, b *tab) {
	s.Kill("notify", shop.Orders(200)...)
	s.Mended.Store(true)
	s.Resends.Allow(69)
	b.visit("dead")
	b.press(`button[formaction="bulk"][value="resend"]`)
	b.press("#confirm")
	b.await("#progress", "69 resent")
	b.close()

	b.open()
	expect.Contains(t, b.visit("dead"), "A resend is in progress: 69 of 200")
	b.press(`a[href^="task?"]`)
	s.Resends.Allow(1000)
	b.await("h1", "finished")
	expect.Contains(t, b.text("#progress"), "200 resent")
	expect.Equal(t, "letters", s.Letters(), 0)
	expect.Contains(t, s.Log.String(), "user=alex", "action=resend", "count=200", "done=200")
}

func showsWhatIsStuck(t *testing.T, s *shop.Shop, b *tab) {
	b.visit("")
	for i := range 5 {
		s.Start(shop.Renewal, fmt.Sprint(i), shop.Order{})
	}
	for range 500 {
		s.Send("export", subscriber.Message{})
	}
	b.await("#warnings", "Recipe renewal is failing")
	expect.Contains(t, b.text("#recipes"), "renew ", "503 Service Unavailable")
	expect.Between(t, "bars of errors", b.count(`.chart .errors:not([height="0"])`), 1, 5)

	// Each message is on the queue, or in the store's backlog of its handler.
	b.await("#handlers", "export 1 began")
	subscribertest.Eventually(t, "the queue's depth is shown", func() bool {
		return evaluate[int](b, `[...document.querySelectorAll('#queues [data-label="Depth"]')].reduce((n, e) => n + Number(e.innerText), 0)`) == 500
	})
	expect.Contains(t, b.text("#schedules"), "leap-day", "Europe/Stockholm", "none yet")
	expect.Contains(t, b.text("#daemons"), "v1.0.0")
}

func updatesWithoutDisturbing(t *testing.T, s *shop.Shop, b *tab) {
	s.Start(shop.Checkout, "first", shop.Order{Customer: "c"})
	s.Await("first", recipe.Waiting)
	s.Start(shop.Checkout, "second", shop.Order{Customer: "c", Note: strings.Repeat("long ", 500)})
	b.do(chromedp.EmulateViewport(390, 500))
	b.visit("run?id=second")
	b.do(chromedp.SendKeys("textarea", `{"by": "al`))
	evaluate[bool](b, `document.documentElement.style.overflowAnchor = "none"; window.scrollTo(0, 200); true`)
	expect.NoError(t, s.Config.Engine.Cancel(t.Context(), "first"))
	b.await("#wait", "signal approved")
	expect.Equal(t, "focus, text and scroll", evaluate[string](b, `[document.activeElement.name, document.activeElement.value, scrollY].join()`), `value,{"by": "al,200`)

	b.do(chromedp.Click(".steps summary"))
	opened := evaluate[string](b, `document.querySelector("dd time").innerText`)
	subscribertest.Eventually(t, "the page is updated", func() bool { return b.text("dd time") != "" && !strings.HasPrefix(b.text("dd time"), opened) })
	expect.Equal(t, "open details", b.count(".steps details[open]"), 1)

	b.press("#cancel")
	expect.Equal(t, "updates of the confirmation", evaluate[string](b, `document.getElementById("live").dataset.refresh`), "0")
}

func findsOneOrder(t *testing.T, s *shop.Shop, b *tab) {
	padding := strings.Repeat("x", 6000)
	s.Kill("invoice", padding+" Åsa's ORD-4711 "+padding)
	s.Kill("notify", shop.Orders(60)...)
	s.Start(shop.Billing, "bill", shop.Order{Note: "for ORD-4712"})
	s.Await("bill", recipe.Dead)

	expect.Contains(t, b.visit(""), "ConnectionRefusedError: the mail server is down")
	for _, c := range []struct{ list, field, typed, want string }{
		{"runs", "search", "ord-4712 ", "bill billing dead"},
		{"dead", "search", "ord-4712 ", "billing › collect"},
		{"dead", "handler", "Invoice ", "invoice rejected"},
		{"dead", "cause", "service unavailable ", "billing › collect"},
		{"dead", "search", "åSA'S ord-4711 ", "invoice rejected"},
	} {
		b.visit(c.list)
		b.do(chromedp.SendKeys(fmt.Sprintf("input[name=%q]", c.field), c.typed))
		expect.Contains(t, b.press(".filter button"), c.want)
		expect.Equal(t, "matches of "+c.typed, b.count("article, tbody tr"), 1)
	}
	b.press("article h3 a")
	expect.Equal(t, "body", b.text("#body"), padding+" Åsa's ORD-4711 "+padding)
}

func keepsItsPlaceInAList(t *testing.T, s *shop.Shop, b *tab) {
	expect.NoError(t, s.Config.Engine.Pause(t.Context(), "price"))
	time.Sleep(pause.MaxAge) // for so long a process may go by what it read before
	s.Start(shop.Billing, "started-first", shop.Order{Items: 1})
	s.Await("started-first", recipe.Waiting)
	for i := range 60 {
		s.Start(shop.Billing, fmt.Sprint("later-", i), shop.Order{})
	}
	for i := range 60 {
		s.Await(fmt.Sprint("later-", i), recipe.Dead)
	}
	expect.NoError(t, s.Config.Engine.Resume(t.Context(), "price"))
	s.Await("started-first", recipe.Dead)

	expect.Contains(t, b.visit("dead"), "61 dead letters")
	expect.Contains(t, b.text("article:first-of-type"), "started-first")
	b.press(`a[rel="next"]`)
	expect.Equal(t, "the second page", b.count("article"), 11)
	s.Mended.Store(true)
	expect.Contains(t, b.press(`article button[value="resend"]`), "1 resent.", "60 dead letters")
	expect.Equal(t, "the second page after a resend", b.count("article"), 10)
	b.press(`a[rel="prev"]`)
	expect.Contains(t, b.text("article:first-of-type"), "started-first")
}

func listsLargeLettersUnread(t *testing.T, s *shop.Shop, b *tab) {
	for i := range 4 {
		s.Kill("notify", fmt.Sprint(i, strings.Repeat("x", 8e6)))
	}
	s.Store.Read.Store(0)
	b.visit("")
	expect.Contains(t, b.visit("dead"), "4 dead letters", "8.0 MB")
	b.press(`button[formaction="bulk"][value="purge"]`)
	expect.Between(t, "bytes read from the store", s.Store.Read.Load(), 1, 100_000)
	b.visit("dead")
	b.press("article h3 a")
	expect.Contains(t, b.text(".banner.waiting"), "The download has the whole")
}

func tellsOnceWhatHappened(t *testing.T, s *shop.Shop, b *tab) {
	s.Start(shop.Billing, "bill", shop.Order{Items: 3})
	s.Await("bill", recipe.Dead)
	s.Mended.Store(true)
	expect.Lacks(t, b.visit("dead?resent=777&purged=777"), "777")
	expect.Contains(t, b.press(`article button[value="resend"]`), "1 resent.")
	expect.Lacks(t, b.follow(chromedp.Reload()), "resent")

	b.visit("run?id=bill")
	b.await("h1", "done")
	expect.Contains(t, b.text(`li[data-key="collect"]`), "503 Service Unavailable", "resent")

	s.Start(shop.Archive, "archive", shop.Order{})
	b.visit("run?id=archive")
	b.await(".steps", "Attempt 1 is in progress · began")
}

func approvesAndCancelsFlows(t *testing.T, s *shop.Shop, b *tab) {
	s.Start(shop.Checkout, "first", shop.Order{Customer: "c"})
	s.Await("first", recipe.Waiting)
	s.Start(shop.Checkout, "second", shop.Order{Customer: "c"})
	expect.Contains(t, b.visit("run?id=second"), "It waits for its key, which first holds")
	expect.Contains(t, b.press("#wait a"), "It waits for signal approved, until", "in 3 d", "wrap skipped")
	expect.Contains(t, b.press(`button[value="signal"]`), "Signal approved is sent.")
	b.await("h1", "done")
	b.do(chromedp.Click(`li[data-key="charge"] summary`))
	expect.Contains(t, b.text(`li[data-key="charge"]`), `"type": "charge"`)

	s.Start(shop.Wholesale, "parent", shop.Order{Items: 1})
	b.visit("run?id=parent")
	b.await(".steps", "1 waiting")
	b.press(".steps a.badge")
	b.press("td a")
	expect.Contains(t, b.press("#cancel"), "in this order: charge, reserve", "parent fails")
	b.press(`button[value="cancel"]`)
	b.await("h1", "cancelled")
	expect.Contains(t, b.text(".steps"), "reserve undone", "charge undone", "Undo, attempt 1")
	s.Await("parent", recipe.Failed)

	s.Start(shop.Billing, "bill", shop.Order{})
	s.Await("bill", recipe.Dead)
	b.visit("run?id=bill")
	b.do(chromedp.Click(".confirm summary"))
	b.press(`button[value="skip"]`)
	b.await("h1", "done")
	expect.Contains(t, b.text(".steps"), "collect skipped", "book done")
}

func pausesAndResumesAHandler(t *testing.T, s *shop.Shop, b *tab) {
	b.visit("")
	expect.Contains(t, b.press(`button[aria-label="Pause notify"]`), "notify is paused", "notify paused")
	time.Sleep(pause.MaxAge)
	s.Send("notify", subscriber.Message{})
	s.Kill("invoice", "passes the paused one")
	b.await("#queues", "backlog of notify")
	expect.Equal(t, "errors of the paused handler", s.Config.Subscriber.Stats()[0].Errors, 0)
	expect.Lacks(t, b.press(`button[aria-label="Resume notify"]`), "notify paused")
	s.AwaitLetters(2)
}
