package ops

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/deadlist"
)

// quickAction is how long the browser waits for one resend or purge before it is shown the progress instead.
const quickAction = 10 * time.Second

type deadPage struct {
	Filter  deadlist.Filter
	Query   string // for the way back to this page
	Entries []deadlist.Entry
	Total   string // "" if only a search to the end could tell
	Pager   pager
	Tasks   []taskState // those in progress
}

func deadFilter(form url.Values) (deadlist.Filter, error) {
	field := func(name string) string { return strings.TrimSpace(form.Get(name)) }
	f := deadlist.Filter{
		Search:  field("search"),
		Handler: field("handler"),
		Reason:  subscriber.Reason(field("reason")),
		Cause:   field("cause"),
		Queue:   field("queue"),
	}
	if err := f.Check(); err != nil {
		return f, fmt.Errorf("%w: %w", errBadForm, err)
	}
	return f, nil
}

// filterQuery is the reverse of deadFilter.
func filterQuery(f deadlist.Filter) url.Values {
	query := url.Values{}
	for name, value := range map[string]string{"search": f.Search, "handler": f.Handler, "reason": string(f.Reason), "cause": f.Cause, "queue": f.Queue} {
		if value != "" {
			query.Set(name, value)
		}
	}
	return query
}

func (d *dashboard) deadLetters(r *http.Request, f *frame) (deadPage, error) {
	f.Title = "Dead letters"
	f.Section = "dead"
	query := r.URL.Query()
	filter, err := deadFilter(query)
	if err != nil {
		return deadPage{}, err
	}
	filter.Before = pageStart(query)
	page := deadPage{Filter: filter, Query: query.Encode(), Tasks: d.tasks.inProgress()}
	list := func(ctx context.Context) iter.Seq2[deadlist.Entry, error] { return d.dead.All(ctx, filter) }
	page.Entries, page.Pager, err = readPage(r.Context(), query, list, deadlist.Entry.Position)
	if err != nil {
		return page, err
	}
	if page.Pager.only() {
		page.Total = counted(len(page.Entries), "dead letter")
		return page, nil
	}
	n, known, err := d.dead.Count(r.Context(), filter, countLimit)
	if known {
		page.Total = atLeast(n, countLimit, "dead letter")
	}
	return page, err
}

type letterPage struct {
	Entry deadlist.Entry
	Body  string
	Cut   bool
	Back  string // the query of the list
	List  string // the link to it
}

// maxShown is how much of a body or a message a page holds. The whole is a download.
const maxShown = 256 << 10

func (d *dashboard) letter(r *http.Request, f *frame) (letterPage, error) {
	f.Title = "Dead letter"
	f.Section = "dead"
	e, err := d.dead.Get(r.Context(), r.FormValue("id"))
	if err != nil {
		return letterPage{}, err
	}
	back := r.FormValue("back")
	page := letterPage{Entry: e, Body: *e.Body, Cut: len(*e.Body) > maxShown, Back: back, List: backTo("dead", back)}
	if page.Cut {
		page.Body = strings.ToValidUTF8(page.Body[:maxShown], "")
	} else {
		page.Body = indent([]byte(page.Body))
	}
	return page, nil
}

func (d *dashboard) body(w http.ResponseWriter, r *http.Request) {
	e, err := d.dead.Get(r.Context(), r.FormValue("id"))
	var body []byte
	if err == nil {
		body, err = e.Bytes()
	}
	if err != nil {
		d.fail(w, err)
		return
	}
	download(w, "body", body)
}

func actionOf(form url.Values) (deadlist.Action, error) {
	action := deadlist.Action(form.Get("action"))
	if action != deadlist.Resend && action != deadlist.Purge {
		return "", fmt.Errorf("%w: the action must be resend or purge", errBadForm)
	}
	return action, nil
}

// resolveOne resends or purges one entry, and returns to the page that it was on.
func (d *dashboard) resolveOne(r *http.Request, log *slog.Logger) (outcome, error) {
	action, err := actionOf(r.PostForm)
	if err != nil {
		return outcome{}, err
	}
	id := r.PostForm.Get("id")
	selection, err := d.dead.SelectID(r.Context(), id)
	if err != nil {
		return outcome{}, err
	}
	list := backTo("dead", r.PostForm.Get("back"))
	t, err := d.startTask(log.With("id", id), action, selection, list)
	if err != nil {
		return outcome{}, err
	}
	select {
	case <-t.ended:
	case <-time.After(quickAction):
	}
	if state := t.state(); state.Ended && state.Result.Done == 1 {
		return outcome{location: list, notice: "1 " + action.Past() + "."}, nil
	}
	return outcome{location: t.link()}, nil
}
