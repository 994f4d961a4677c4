package ops_test

import (
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/ops"
	"github.com/subscriber/subscriber/ops/internal/shop"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/subscribertest"
)

// A client uses a shop's dashboard without a browser. The module in browser/ uses one.
type client struct {
	tb   testing.TB
	shop *shop.Shop
}

func open(tb testing.TB) (*shop.Shop, client) {
	db := sqlite.New(filepath.Join(tb.TempDir(), "state.db"))
	s := shop.Open(tb, db, db.Queue("requests"))
	return s, client{tb, s}
}

// do makes a request with the token. Pairs of names and values replace its headers.
func (c client) do(method, path, form string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, "/admin"+path, strings.NewReader(form)), httptest.NewRecorder()
	r.SetBasicAuth("alex", shop.Token)
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for ; len(headers) > 0; headers = headers[2:] {
		r.Header.Set(headers[0], headers[1])
	}
	c.shop.Handler.ServeHTTP(w, r)
	return w
}

func (c client) page(path string) string {
	c.tb.Helper()
	w := c.do(http.MethodGet, path, "")
	if w.Code != http.StatusOK {
		c.tb.Fatalf("%s: status %d: %s", path, w.Code, w.Body)
	}
	return w.Body.String()
}

// post returns the path that a form leads to.
func (c client) post(path, form string) string {
	c.tb.Helper()
	w := c.do(http.MethodPost, path, form)
	if w.Code != http.StatusSeeOther {
		c.tb.Fatalf("%s with %s: status %d: %s", path, form, w.Code, w.Body)
	}
	return "/ui/" + strings.TrimPrefix(w.Header().Get("Location"), "./")
}

// find returns what follows a text in a page, up to the next quote.
func find(page, before string) string {
	_, rest, _ := strings.Cut(page, before)
	value, _, _ := strings.Cut(rest, `"`)
	return html.UnescapeString(value)
}

func TestOnlyHealthIsOpenAndOtherSitesChangeNothing(t *testing.T) {
	s, c := open(t)
	s.Kill("notify", "x")
	expect.Equal(t, "health", c.do(http.MethodGet, "/healthz", "", "Authorization", "").Code, http.StatusOK)
	for _, path := range []string{"/metrics", "/ui/", "/ui/dead", "/ui/body", "/ui/runs", "/ui/message", "/ui/static/style.css"} {
		expect.Equal(t, path, c.do(http.MethodGet, path, "", "Authorization", "").Code, http.StatusUnauthorized)
	}
	purge := "action=purge&id=" + find(c.page("/ui/dead"), `name="id" value="`)
	for _, path := range []string{"/ui/dead", "/ui/bulk", "/ui/run", "/ui/pause", "/ui/task"} {
		for _, foreign := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Origin", "https://elsewhere.example"}} {
			expect.Equal(t, path+" with "+foreign[0], c.do(http.MethodPost, path, purge, foreign...).Code, http.StatusForbidden)
		}
	}
	expect.Equal(t, "without the confirmation", c.do(http.MethodPost, "/ui/bulk", "action=purge").Code, http.StatusBadRequest)
	c.page("/ui/dead?" + purge)
	c.page("/ui/bulk?action=purge&count=1&until=9000000000000000000:")
	expect.Equal(t, "letters", s.Letters(), 1)
	expect.Equal(t, "the way back", c.post("/ui/dead", purge+"&back=//elsewhere.example"), "/ui/dead?%2F%2Felsewhere.example=")

	s.Config.Token = ""
	s.Handler = http.StripPrefix("/admin", ops.Handler(s.Config))
	expect.Equal(t, "with no token set", c.do(http.MethodGet, "/ui/", "", "Authorization", "Bearer ").Code, http.StatusUnauthorized)
}

func TestBadLinksAreRefusedAsSuch(t *testing.T) {
	_, c := open(t)
	for path, want := range map[string]int{
		"/ui/run?id=absent":                            http.StatusNotFound,
		"/ui/cancel?id=absent":                         http.StatusNotFound,
		"/ui/letter?id=%00%ff":                         http.StatusNotFound,
		"/ui/task?id=absent":                           http.StatusNotFound,
		"/ui/runs?state=asleep":                        http.StatusBadRequest,
		"/ui/dead?reason=bored":                        http.StatusBadRequest,
		"/ui/bulk?action=shred":                        http.StatusBadRequest,
		"/ui/dead?search=" + strings.Repeat("x", 2000): http.StatusBadRequest,
		"/ui/dead?before=soon&handler=%00&search=%ff":  http.StatusOK,
		"/ui/runs?before=1:%00":                        http.StatusOK,
	} {
		expect.Equal(t, fmt.Sprintf("%.50s", path), c.do(http.MethodGet, path, "").Code, want)
	}
}

func TestEveryPartMayBeMissing(t *testing.T) {
	s, c := open(t)
	for _, config := range []ops.Config{{}, {Engine: s.Config.Engine}, {Subscriber: s.Config.Subscriber}, {DeadLetters: s.Config.DeadLetters}} {
		config.Token = shop.Token
		s.Handler = http.StripPrefix("/admin", ops.Handler(config))
		expect.Contains(t, c.page("/ui/"), "<b>0</b> dead letters")
		expect.Contains(t, c.page("/ui/dead"), "No dead letters")
		expect.Contains(t, c.page("/ui/bulk?action=resend"), "nothing to resend")
	}
}

func TestMessageTextStaysText(t *testing.T) {
	s, c := open(t)
	const markup = `"><script>alert(1)</script>`
	s.Send("notify", subscriber.Message{Body: []byte(markup + "\u202e"), Headers: map[string]string{markup: markup, "Authorization": "Bearer t0ken"}})
	s.AwaitLetters(1)
	letter, quoted := find(c.page("/ui/dead"), `name="id" value="`), url.QueryEscape(markup)
	s.Start(shop.Billing, markup, shop.Order{Note: markup})
	s.Await(markup, recipe.Dead)
	c.post("/ui/pause", "action=pause&name="+quoted)
	for _, path := range []string{
		"/ui/", "/ui/dead", "/ui/letter?id=" + letter + "&back=" + quoted, "/ui/dead?search=" + quoted, "/ui/bulk?action=purge&cause=" + quoted,
		"/ui/runs", "/ui/runs?search=" + quoted, "/ui/run?id=" + quoted, "/ui/cancel?id=" + quoted,
	} {
		page := c.page(path)
		expect.Contains(t, page, "&lt;script&gt;")
		expect.Lacks(t, page, "<script>", "t0ken", "\u202e")
	}
	body := c.do(http.MethodGet, "/ui/body?id="+letter, "")
	expect.Equal(t, "download", []string{body.Header().Get("Content-Type"), body.Body.String()}, []string{"application/octet-stream", markup + "\u202e"})
}

func TestListsArePagedInBothDirections(t *testing.T) {
	s, c := open(t)
	for i, body := range shop.Orders(70) {
		s.Start(shop.Billing, fmt.Sprint(i), shop.Order{})
		s.Send("notify", subscriber.Message{Body: []byte(body)})
	}
	subscribertest.Eventually(t, "all are dead", func() bool { return strings.Contains(c.page("/ui/dead"), "140 dead letters") })
	count := func(list, query, item string) (n int) {
		previous := ""
		for query != "" {
			page := c.page(list + query)
			n += strings.Count(page, item)
			if previous != "" && !strings.Contains(query, "search") { // a slow search ends its page early
				expect.Equal(t, "the page before", find(c.page(list+find(page, `rel="prev" href="`)), `rel="next" href="`), previous)
			}
			query = find(page, `rel="next" href="`)
			previous = query
		}
		return n
	}
	expect.Equal(t, "dead letters", count("/ui/dead", "?", "<article"), 140)
	expect.Equal(t, "a handler's", count("/ui/dead", "?handler=NOTIFY+", "<article"), 70)
	expect.Equal(t, "a search's", count("/ui/dead", "?search=ord-10", "<article"), 70)
	expect.Equal(t, "dead runs", count("/ui/runs", "?state=dead&recipe=Billing+", `href="run?id=`), 70)
	expect.Equal(t, "other runs", count("/ui/runs", "?recipe=checkout", `href="run?id=`), 0)
}

func TestBulkActionTouchesNoMoreThanWasConfirmed(t *testing.T) {
	s, c := open(t)
	s.Kill("notify", "a", "b", "c")
	form := "action=purge&until=" + url.QueryEscape(find(c.page("/ui/bulk?action=purge"), `name="until" value="`))
	expect.Equal(t, "after too low a count", c.post("/ui/bulk", form+"&count=2"), "/ui/bulk?action=purge")
	expect.Equal(t, "letters", s.Letters(), 3)

	s.Kill("notify", "d")
	for range 2 { // as when the form is sent twice
		task := c.post("/ui/bulk", form+"&count=3")
		subscribertest.Eventually(t, "the purge has finished", func() bool { return strings.Contains(c.page(task), ">finished<") })
		expect.Equal(t, "letters", s.Letters(), 1)
	}
}

func TestStoppedResendLeavesTheRest(t *testing.T) {
	s, c := open(t)
	s.Kill("notify", shop.Orders(10)...)
	s.Mended.Store(true)
	s.Resends.Allow(4)
	task := c.post("/ui/bulk", "action=resend&count=10&until=9000000000000000000:")
	s.AwaitLetters(6)
	c.post("/ui/task", strings.TrimPrefix(task, "/ui/task?"))
	subscribertest.Eventually(t, "the resend has stopped", func() bool { return strings.Contains(c.page(task), "an operator stopped it") })
	expect.Contains(t, c.page(task), "4 resent")
	expect.Contains(t, s.Log.String(), "action=stop", "done=4")
}

func TestEveryActionIsLogged(t *testing.T) {
	s, c := open(t)
	for _, id := range []string{"skipped", "resent", "cancelled"} {
		s.Start(shop.Billing, id, shop.Order{})
		s.Await(id, recipe.Dead)
	}
	s.Start(shop.Checkout, "approved", shop.Order{})
	expect.Equal(t, "a value that is not JSON", c.do(http.MethodPost, "/ui/run", "action=signal&id=approved&name=approved&value={").Code, http.StatusBadRequest)
	expect.Equal(t, "a page that is out of date", c.do(http.MethodPost, "/ui/run", "action=skip&id=skipped&changed=1").Code, http.StatusConflict)
	for _, action := range []struct{ path, form, logged string }{
		{"/ui/run", "action=skip&id=skipped", "action=skip run=skipped"},
		{"/ui/run", "action=resend&id=resent", "action=resend run=resent"},
		{"/ui/run", "action=cancel&id=cancelled", "action=cancel run=cancelled"},
		{"/ui/run", "action=signal&id=approved&name=approved", "signal=approved action=signal run=approved"},
		{"/ui/pause", "action=pause&name=notify", "action=pause name=notify"},
		{"/ui/pause", "action=resume&name=notify", "action=resume name=notify"},
	} {
		c.post(action.path, action.form)
		expect.Contains(t, s.Log.String(), "user=alex remote=192.0.2.1:1234 "+action.logged)
	}
	s.Await("skipped", recipe.Done)
	s.Await("approved", recipe.Done)
	s.Await("cancelled", recipe.Cancelled)
}

func TestAlertRulesNameMetricsThatExist(t *testing.T) {
	s, c := open(t)
	s.Kill("notify", "x")
	s.Start(shop.Billing, "b", shop.Order{})
	s.Await("b", recipe.Dead)
	c.post("/ui/pause", "action=pause&name=invoice")

	rules, err := os.ReadFile("alerts.yml")
	expect.NoError(t, err)
	selectors := regexp.MustCompile(`by \(job(?:, )?([^)]*)\) \((?:\w+\()?(simplemq_\w+)(?:\{(.*?)\})?`).FindAllStringSubmatch(string(rules), -1)
	expect.Equal(t, "selectors that were understood", len(selectors), strings.Count(string(rules), "simplemq_"))
	for _, selector := range selectors {
		labels, name, matcher := selector[1], selector[2], selector[3]
		var series string
		subscribertest.Eventually(t, "there is "+name+"{"+matcher+"}", func() bool {
			series = regexp.MustCompile(`(?m)^` + name + `\b.*` + matcher + `.*`).FindString(c.page("/metrics"))
			return series != ""
		})
		for label := range strings.FieldsSeq(strings.ReplaceAll(labels, ",", "")) {
			expect.Contains(t, series, label+`="`)
		}
	}
}
