package ops_test

import (
	"context"
	"errors"
	"fmt"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/ops"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/subscribertest"
)

const token = "secret-token"

// A shop is a running program whose payments fail until the bank opens.
type shop struct {
	tb       testing.TB
	config   ops.Config
	handler  http.Handler
	bankOpen atomic.Bool
}

func newShop(tb testing.TB) *shop {
	s, db := &shop{tb: tb}, sqlite.New(filepath.Join(tb.TempDir(), "state.db"))
	requests, quiet := db.Queue("requests"), subscriber.WithLogger(slog.New(slog.DiscardHandler))
	sub, engine := subscriber.New(requests, subscriber.WithStore(db), quiet), recipe.NewEngine(db, quiet)
	sub.HandleFunc("notify", subscriber.Match{"job": "notify"}, func(_ context.Context, req *subscriber.Request) (subscriber.Message, error) {
		if !s.bankOpen.Load() {
			return subscriber.Message{}, subscriber.Reject(fmt.Errorf("cannot reach %s", req.Body))
		}
		return subscriber.Message{}, nil
	})
	step := func(name, entryType string) *recipe.StepSpec {
		return recipe.Step(name, func(_ context.Context, run *recipe.Run[struct{}]) error {
			if entryType == "payment" && !s.bankOpen.Load() {
				return errors.New("POST https://bank.example/charges: 503 Service Unavailable")
			}
			run.Append(map[string]string{"type": entryType})
			return nil
		}).Retry(subscriber.Retry{MaxAttempts: 3, Backoff: time.Millisecond})
	}
	engine.Add(recipe.New("process-order", step("get.order", "order"),
		recipe.Each("trigger-sub-sequence.items", recipe.New("reserve-item", step("perform.reserve", "reservation")),
			func(_ context.Context, run *recipe.Run[struct{ Items int }]) ([]struct{}, error) {
				return make([]struct{}, run.Input.Items), nil
			}),
		step("perform.create-invoice", "invoice"), step("perform.collect-payment", "payment"), step("update.order-state--processed", "state")))

	var wg sync.WaitGroup
	for _, run := range []func(context.Context) error{sub.Run, engine.Run} {
		wg.Go(func() { expect.Equal(tb, "end of Run", run(tb.Context()), nil) })
	}
	tb.Cleanup(func() {
		wg.Wait()
		expect.NoError(tb, errors.Join(requests.Close(), db.Close()))
	})
	s.config = ops.Config{Subscriber: sub, Engine: engine, DeadLetters: subscriber.DeadLetters{Store: db, Requests: requests}, Token: token}
	s.handler = http.StripPrefix("/admin", ops.Handler(s.config))
	return s
}

// order starts a run and waits for its end.
func (s *shop) order(id string, items int) {
	_, err := s.config.Engine.Start(s.tb.Context(), "process-order", map[string]int{"items": items}, recipe.WithID(id))
	expect.NoError(s.tb, err)
	if _, err := s.config.Engine.Wait(s.tb.Context(), id); !errors.Is(err, recipe.ErrDead) {
		expect.NoError(s.tb, err)
	}
}

func (s *shop) notify(body string, headers map[string]string) {
	headers["job"] = "notify"
	expect.NoError(s.tb, s.config.DeadLetters.Requests.Send(s.tb.Context(), subscriber.Message{Headers: headers, Body: []byte(body)}))
}

func (s *shop) awaitLetters(want int) {
	subscribertest.Eventually(s.tb, fmt.Sprint(want, " letters are dead"), func() bool {
		n, err := s.config.DeadLetters.Count(s.tb.Context())
		return n == want && err == nil
	})
}

// do makes a request with the token. Pairs of names and values replace its headers.
func (s *shop) do(method, path, form string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, "/admin"+path, strings.NewReader(form)), httptest.NewRecorder()
	r.SetBasicAuth("anyone", token)
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for ; len(headers) > 0; headers = headers[2:] {
		r.Header.Set(headers[0], headers[1])
	}
	s.handler.ServeHTTP(w, r)
	return w
}

func (s *shop) page(path string) string {
	s.tb.Helper()
	w := s.do(http.MethodGet, path, "")
	expect.Equal(s.tb, "status of "+path, w.Code, http.StatusOK)
	return w.Body.String()
}

func TestOnlyHealthIsOpenAndOtherSitesChangeNothing(t *testing.T) {
	s := newShop(t)
	s.notify("x", map[string]string{})
	s.awaitLetters(1)
	for path, want := range map[string]int{"/healthz": 200, "/ui/": 401, "/ui/dead": 401, "/ui/runs": 401, "/ui/style.css": 401} {
		expect.Equal(t, path, s.do(http.MethodGet, path, "", "Authorization", "").Code, want)
	}
	for _, foreign := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Origin", "https://elsewhere.example"}} {
		expect.Equal(t, foreign[0], s.do(http.MethodPost, "/ui/dead", "action=purge&all=on", foreign...).Code, http.StatusForbidden)
	}
	expect.Equal(t, "without the confirmation", s.do(http.MethodPost, "/ui/dead", "action=purge").Code, http.StatusBadRequest)
	s.page("/ui/dead?action=purge&all=on")
	s.awaitLetters(1)
	expect.Equal(t, "unknown run", s.do(http.MethodGet, "/ui/run?id=absent", "").Code, http.StatusNotFound)

	s.config.Token = ""
	s.handler = http.StripPrefix("/admin", ops.Handler(s.config))
	expect.Equal(t, "with no token set", s.do(http.MethodGet, "/ui/", "", "Authorization", "Bearer ").Code, http.StatusUnauthorized)
}

func TestMessageTextStaysText(t *testing.T) {
	s := newShop(t)
	const markup = `"><script>alert(1)</script>`
	s.notify(markup, map[string]string{markup: markup, "Authorization": "Bearer t0ken"})
	s.order(markup, 1)
	s.awaitLetters(1)
	for _, path := range []string{"/ui/", "/ui/dead", "/ui/runs", "/ui/run?id=" + url.QueryEscape(markup), "/ui/dead?cause=" + url.QueryEscape(markup)} {
		page := s.page(path)
		expect.Contains(t, page, "&lt;script&gt;")
		expect.Lacks(t, page, "<script", "t0ken")
	}
}

func TestListsArePagedAndResolvedByFilter(t *testing.T) {
	s := newShop(t)
	for i := range 70 {
		s.notify([]string{"sms", "mail"}[i%2], map[string]string{})
		s.order(fmt.Sprint(i), 0)
	}
	s.awaitLetters(70)
	count := func(path, item string) (n int) {
		for query := ""; ; {
			page := s.page(path + query)
			n += strings.Count(page, item)
			next := regexp.MustCompile(`rel="next" href="([^"]+)"`).FindStringSubmatch(page)
			if next == nil {
				return n
			}
			path, _, _ = strings.Cut(path, "?")
			query = html.UnescapeString(next[1])
		}
	}
	expect.Equal(t, "dead letters", count("/ui/dead", "<article>"), 140)
	expect.Equal(t, "dead runs", count("/ui/runs?state=dead&recipe=process-order", `href="run?id=`), 70)
	expect.Equal(t, "other runs", count("/ui/runs?recipe=reserve-item", `href="run?id=`), 0)

	s.bankOpen.Store(true)
	for form, want := range map[string]string{"action=purge&cause=sms": "35 purged", "action=resend&cause=mail": "35 resent", "action=resend&reason=exhausted": "70 resent"} {
		expect.Contains(t, s.page("/ui/"+s.do(http.MethodPost, "/ui/dead", form+"&all=on").Header().Get("Location")), want)
	}
	subscribertest.Eventually(t, "the resent work is done", func() bool {
		return s.config.Subscriber.Stats()[0].Processed == 35 && strings.Contains(s.page("/ui/"), "<b>70</b> done runs")
	})
}

// BenchmarkPages times the dashboard on a store with 100,000 runs.
func BenchmarkPages(b *testing.B) {
	s := newShop(b)
	s.order("large", 100_000)
	for name, path := range map[string]string{
		"overview": "/ui/", "runs": "/ui/runs", "rare-recipe": "/ui/runs?recipe=process-order", "run": "/ui/run?id=large", "dead": "/ui/dead",
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				s.page(path)
			}
		})
	}
}
