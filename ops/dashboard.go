package ops

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"errors"
	"html/template"
	"log/slog"
	"net/http"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/deadlist"
	"github.com/subscriber/subscriber/internal/status"
	"github.com/subscriber/subscriber/recipe"
)

const (
	// pageTimeout ends a page's work on a store that hangs. A long search fits within it.
	pageTimeout = 2 * time.Minute
	maxForm     = 1 << 20

	contentPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; " +
		"form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

//go:embed ui
var files embed.FS

var errBadForm = errors.New("the form is not valid")

type dashboard struct {
	config  Config
	log     *slog.Logger
	dead    deadlist.List
	reports *reportCache
	tasks   *taskList
	problem *template.Template
}

func newDashboard(c Config) http.Handler {
	d := &dashboard{
		config:  c,
		log:     cmp.Or(c.Logger, slog.Default()),
		dead:    deadlist.List{Letters: c.DeadLetters, Runs: c.Engine},
		reports: &reportCache{source: status.Source{Store: c.DeadLetters.Store, Queues: c.queues(), Engine: c.Engine, CountLimit: tileLimit}},
		tasks:   new(taskList),
		problem: parse("problem"),
	}
	mux := http.NewServeMux()
	mux.Handle("GET /ui/{$}", show(d, "overview", d.overview))
	mux.Handle("POST /ui/pause", d.act(d.pause))
	mux.Handle("GET /ui/dead", show(d, "dead", d.deadLetters))
	mux.Handle("POST /ui/dead", d.act(d.resolveOne))
	mux.Handle("GET /ui/letter", show(d, "letter", d.letter))
	mux.HandleFunc("GET /ui/body", d.body)
	mux.Handle("GET /ui/bulk", show(d, "bulk", d.confirmBulk))
	mux.Handle("POST /ui/bulk", d.act(d.startBulk))
	mux.Handle("GET /ui/task", show(d, "task", d.task))
	mux.Handle("POST /ui/task", d.act(d.stopTask))
	if c.Engine != nil {
		mux.Handle("GET /ui/runs", show(d, "runs", d.runs))
		mux.Handle("GET /ui/run", show(d, "run", d.run))
		mux.Handle("POST /ui/run", d.act(d.changeRun))
		mux.Handle("GET /ui/cancel", show(d, "cancel", d.confirmCancel))
		mux.HandleFunc("GET /ui/message", d.message)
	}
	mux.Handle("GET /ui/static/{file}", http.FileServerFS(files))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		ctx, cancel := context.WithTimeout(r.Context(), pageTimeout)
		defer cancel()
		mux.ServeHTTP(w, r.WithContext(ctx))
	})
}

// A frame is what the layout needs of every page.
type frame struct {
	Title   string
	Section string // the entry of the menu
	Refresh int    // seconds between updates; 0 for none
	Notice  string
	HasRuns bool
}

func parse(name string) *template.Template {
	return template.Must(template.New("layout.html").Funcs(formats).ParseFS(files, "ui/layout.html", "ui/parts.html", "ui/"+name+".html"))
}

// show serves the template of that name with what fill returns.
func show[Page any](d *dashboard, name string, fill func(*http.Request, *frame) (Page, error)) http.HandlerFunc {
	layout := parse(name)
	return func(w http.ResponseWriter, r *http.Request) {
		f := frame{Notice: takeNotice(w, r), HasRuns: d.config.Engine != nil}
		page, err := fill(r, &f)
		if err != nil {
			d.fail(w, err)
			return
		}
		render(w, http.StatusOK, layout, f, page)
	}
}

func render[Page any](w http.ResponseWriter, code int, layout *template.Template, f frame, page Page) {
	var buf bytes.Buffer
	err := layout.Execute(&buf, struct {
		Frame frame
		Page  Page
	}{f, page})
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(code)
	_, _ = buf.WriteTo(w)
}

// An outcome says where the browser goes after an action, and what it is told there.
type outcome struct {
	location string
	notice   string
}

// act serves a form. The action gets a logger that names who asked for it.
func (d *dashboard) act(action func(*http.Request, *slog.Logger) (outcome, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxForm)
		if err := r.ParseForm(); err != nil {
			d.fail(w, errors.Join(errBadForm, err))
			return
		}
		user, _, _ := r.BasicAuth()
		if user == d.config.Token { // typed into the wrong field as well
			user = ""
		}
		log := d.log.With("user", shown(100, user), "remote", r.RemoteAddr)
		next, err := action(r, log)
		d.reports.forget()
		if err != nil {
			log.Warn("a dashboard action failed", "path", r.URL.Path, "action", shown(20, r.PostForm.Get("action")), "error", shown(1000, err.Error()))
			d.fail(w, err)
			return
		}
		if next.notice != "" {
			leaveNotice(w, next.notice)
		}
		redirect(w, next.location)
	}
}

func (d *dashboard) fail(w http.ResponseWriter, err error) {
	code := http.StatusServiceUnavailable
	switch {
	case errors.Is(err, subscriber.ErrNotFound):
		code = http.StatusNotFound
	case errors.Is(err, errBadForm), errors.Is(err, recipe.ErrInvalid), errors.Is(err, subscriber.ErrTooLarge):
		code = http.StatusBadRequest
	case errors.Is(err, recipe.ErrConflict):
		code = http.StatusConflict
	}
	render(w, code, d.problem, frame{Title: http.StatusText(code), HasRuns: d.config.Engine != nil}, err.Error())
}

// download serves bytes of a user's as a file, which no browser runs.
func download(w http.ResponseWriter, name string, content []byte) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", `attachment; filename="`+name+`"`)
	_, _ = w.Write(content)
}
