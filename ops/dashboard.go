package ops

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/deadlist"
	"github.com/subscriber/subscriber/internal/seq"
	"github.com/subscriber/subscriber/recipe"
)

const pageSize, pageScan = 50, 5000

//go:embed ui
var files embed.FS

type dashboard struct {
	Config
	dead  deadlist.List
	pages *template.Template
}

// A page is what every template gets.
type page struct {
	Title, Section string
	HasRuns        bool
	Refresh        bool
	Notice         string
	Query          url.Values
	Next           string // the link to the next page of a list
	Problem        string

	Handlers []subscriber.HandlerStats
	Counts   map[recipe.State]int
	Letters  int
	Recipes  []string
	Runs     []recipe.Status
	Run      recipe.Status
	Dead     []deadlist.Entry
}

func newDashboard(c Config) http.Handler {
	d := &dashboard{c, deadlist.List{Letters: c.DeadLetters, Runs: c.Engine}, template.Must(template.New("").Funcs(formats).ParseFS(files, "ui/*.html"))}
	mux := http.NewServeMux()
	mux.Handle("GET /ui/{$}", d.show("overview", "Overview", d.overview))
	mux.Handle("GET /ui/dead", d.show("dead", "Dead letters", d.deadLetters))
	mux.Handle("POST /ui/dead", d.act(d.resolve))
	if c.Engine != nil {
		mux.Handle("GET /ui/runs", d.show("runs", "Runs", d.runs))
		mux.Handle("GET /ui/run", d.show("run", "Run", d.run))
		mux.Handle("POST /ui/run", d.act(d.changeRun))
	}
	mux.Handle("GET /ui/style.css", http.FileServerFS(files))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func (d *dashboard) show(name, title string, fill func(*http.Request, *page) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		p := &page{Title: title, Section: name, Query: r.URL.Query()}
		// Only numbers come from the link, so that nobody can put words on the page.
		for _, done := range []string{"resent", "purged"} {
			if n, err := strconv.Atoi(p.Query.Get(done)); err == nil {
				p.Notice = fmt.Sprintf("%d %s.", n, done)
			}
			p.Query.Del(done)
		}
		if err := fill(r, p); err != nil {
			d.fail(w, err)
			return
		}
		d.render(w, http.StatusOK, name, p)
	}
}

// act runs a form's action, which returns where to go next.
func (d *dashboard) act(do func(*http.Request) (string, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, 64<<10)
		if location, err := do(r); err != nil {
			d.fail(w, err)
		} else {
			redirect(w, location)
		}
	}
}

func (d *dashboard) fail(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	switch {
	case errors.Is(err, subscriber.ErrNotFound):
		status = http.StatusNotFound
	case errors.Is(err, recipe.ErrInvalid):
		status = http.StatusBadRequest
	case errors.Is(err, recipe.ErrConflict):
		status = http.StatusConflict
	}
	d.render(w, status, "error", &page{Title: http.StatusText(status), Problem: err.Error()})
}

func (d *dashboard) render(w http.ResponseWriter, status int, name string, p *page) {
	p.HasRuns = d.Engine != nil
	var buf bytes.Buffer
	if err := d.pages.ExecuteTemplate(&buf, name, p); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = buf.WriteTo(w)
}

// overview shows what it can even when the store is down, which is when it is needed.
func (d *dashboard) overview(r *http.Request, p *page) error {
	ctx, cancel := context.WithTimeout(r.Context(), 3*time.Second)
	defer cancel()
	var err error
	if d.Subscriber != nil {
		p.Handlers = d.Subscriber.Stats()
	}
	if d.DeadLetters.Store != nil {
		p.Letters, err = d.DeadLetters.Count(ctx)
	}
	if d.Engine != nil && err == nil {
		p.Counts, err = d.Engine.Counts(ctx)
	}
	if err == nil {
		p.Dead, err = collect(seq.Take(d.dead.All(ctx, deadlist.Filter{}), 5))
	}
	if err = cmp.Or(d.ready(r.Context()), err); err != nil {
		p.Problem = err.Error()
	}
	p.Refresh = true
	return nil
}

func collect[T any](values iter.Seq2[T, error]) (all []T, _ error) {
	for value, err := range values {
		if err != nil {
			return nil, err
		}
		all = append(all, value)
	}
	return all, nil
}

// paginate returns a page of the values that match, and links the next one if
// there may be more. It looks at only so many, so that a rare match is no slow page.
func paginate[T any](p *page, values iter.Seq2[T, error], matches func(T) bool, key func(T) (time.Time, string)) (all []T, _ error) {
	var last T
	seen := 0
	for value, err := range values {
		if err != nil {
			return nil, err
		}
		if len(all) == pageSize || seen == pageScan {
			created, id := key(last)
			next := maps.Clone(p.Query)
			next.Set("before", fmt.Sprint(created.UnixNano(), ":", id))
			p.Next = "?" + next.Encode()
			break
		}
		if last, seen = value, seen+1; matches(value) {
			all = append(all, value)
		}
	}
	return all, nil
}

func cursor(query url.Values) (created time.Time, id string, ok bool) {
	at, id, _ := strings.Cut(query.Get("before"), ":")
	nanos, err := strconv.ParseInt(at, 10, 64)
	return time.Unix(0, nanos), id, err == nil
}

func (d *dashboard) runs(r *http.Request, p *page) (err error) {
	f := recipe.Filter{Recipe: p.Query.Get("recipe"), State: recipe.State(p.Query.Get("state")), Family: p.Query.Get("family")}
	if created, id, ok := cursor(p.Query); ok {
		f.Before = &recipe.Status{ID: id, Created: created}
	}
	p.Recipes = d.Engine.Recipes()
	p.Runs, err = paginate(p, d.Engine.List(r.Context(), f), func(recipe.Status) bool { return true },
		func(s recipe.Status) (time.Time, string) { return s.Created, s.ID })
	return err
}

func (d *dashboard) run(r *http.Request, p *page) (err error) {
	p.Run, err = d.Engine.Inspect(r.Context(), p.Query.Get("id"))
	p.Section, p.Title, p.Refresh = "runs", p.Run.Recipe, !p.Run.State.Ended()
	return err
}

func (d *dashboard) changeRun(r *http.Request) (string, error) {
	id := r.PostFormValue("id")
	back := "run?" + url.Values{"id": {id}}.Encode()
	switch r.PostFormValue("action") {
	case "resend":
		return back, d.Engine.Resend(r.Context(), id)
	case "cancel":
		return back, d.Engine.Cancel(r.Context(), id)
	}
	return "", fmt.Errorf("%w action", recipe.ErrInvalid)
}

func deadFilter(form url.Values) deadlist.Filter {
	return deadlist.Filter{Handler: form.Get("handler"), Reason: subscriber.Reason(form.Get("reason")), Cause: form.Get("cause")}
}

func (d *dashboard) deadLetters(r *http.Request, p *page) (err error) {
	f := deadFilter(p.Query)
	if created, id, ok := cursor(p.Query); ok {
		f.Before = &deadlist.Entry{ID: id, Created: created}
	}
	candidates := d.dead.All(r.Context(), deadlist.Filter{Handler: f.Handler, Before: f.Before})
	p.Dead, err = paginate(p, candidates, f.Matches, func(e deadlist.Entry) (time.Time, string) { return e.Created, e.ID })
	return err
}

func (d *dashboard) resolve(r *http.Request) (string, error) {
	action, done := deadlist.Resend, "resent"
	switch r.PostFormValue("action") {
	case "resend":
	case "purge":
		action, done = deadlist.Purge, "purged"
	default:
		return "", fmt.Errorf("%w action", recipe.ErrInvalid)
	}
	var err error
	n, f := 1, deadFilter(r.PostForm)
	switch id := r.PostForm.Get("id"); {
	case id != "":
		err = d.dead.Do(r.Context(), action, id)
	case r.PostForm.Get("all") == "":
		err = fmt.Errorf("%w form: it names no dead letter, and does not confirm all", recipe.ErrInvalid)
	default:
		if n, err = d.dead.DoAll(r.Context(), action, f); err != nil {
			err = fmt.Errorf("%d %s, and then: %w", n, done, err)
		}
	}
	return "dead?" + url.Values{"handler": {f.Handler}, "reason": {string(f.Reason)}, "cause": {f.Cause}, done: {strconv.Itoa(n)}}.Encode(), err
}
