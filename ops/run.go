package ops

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/subscriber/subscriber/recipe"
)

type runPage struct {
	Run recipe.Status
	// Changed goes back with a resend or a skip, which is for the run as the operator saw it.
	Changed   int64
	Steps     []stepView
	Events    []recipe.Event // those that belong to no step
	CanSkip   bool
	CanCancel bool
	Cut       bool // the page has only part of the message
}

type stepView struct {
	Step    recipe.StepStatus
	Current bool
	Output  bool
	History []historyEntry
	Ended   int // children
}

// A historyEntry is an attempt at a step or at its undo, or something that a person did to the step.
type historyEntry struct {
	Time    time.Time
	Attempt *recipe.Attempt
	Undo    bool
	Event   string
}

func runLink(id string) string { return "run?" + url.Values{"id": {id}}.Encode() }

func (d *dashboard) run(r *http.Request, f *frame) (runPage, error) {
	run, err := d.config.Engine.Inspect(r.Context(), r.FormValue("id"))
	if err != nil {
		return runPage{}, err
	}
	f.Title = run.Recipe
	f.Section = "runs"
	if !run.State.Ended() {
		f.Refresh = 2
	}
	page := runPage{
		Run:       run,
		Changed:   run.Changed.UnixNano(),
		CanSkip:   run.State == recipe.Dead || run.Wait != nil && run.Wait.For == "worker",
		CanCancel: run.State == recipe.Dead || !run.State.Ended(),
		Cut:       len(run.Message) > maxShown,
	}
	for _, step := range run.Steps {
		page.Steps = append(page.Steps, viewOf(run, step))
	}
	for _, event := range run.Events {
		if !slices.ContainsFunc(run.Steps, func(s recipe.StepStatus) bool { return s.Name == event.Step }) {
			page.Events = append(page.Events, event)
		}
	}
	return page, nil
}

func viewOf(run recipe.Status, step recipe.StepStatus) stepView {
	view := stepView{Step: step, Current: step.Name == run.Step, Output: len(step.Output) > len("[]")}
	for _, attempt := range step.Attempts {
		view.History = append(view.History, historyEntry{Time: attempt.Start, Attempt: &attempt})
	}
	for _, attempt := range step.Undo {
		view.History = append(view.History, historyEntry{Time: attempt.Start, Attempt: &attempt, Undo: true})
	}
	for _, event := range run.Events {
		if event.Step == step.Name {
			view.History = append(view.History, historyEntry{Time: event.Time, Event: event.Kind})
		}
	}
	slices.SortStableFunc(view.History, func(a, b historyEntry) int { return a.Time.Compare(b.Time) })
	if c := step.Children; c != nil {
		view.Ended = c.States[recipe.Done] + c.States[recipe.Failed] + c.States[recipe.Cancelled]
	}
	return view
}

func (d *dashboard) message(w http.ResponseWriter, r *http.Request) {
	run, err := d.config.Engine.Inspect(r.Context(), r.FormValue("id"))
	if err != nil {
		d.fail(w, err)
		return
	}
	download(w, "message.json", run.Message)
}

type cancelPage struct {
	Run     recipe.Status
	Preview recipe.CancelPreview
}

func (d *dashboard) confirmCancel(r *http.Request, f *frame) (page cancelPage, err error) {
	f.Title = "Cancel a run"
	f.Section = "runs"
	page.Run, err = d.config.Engine.Inspect(r.Context(), r.FormValue("id"))
	if err != nil {
		return page, err
	}
	page.Preview, err = d.config.Engine.PreviewCancel(r.Context(), page.Run.ID)
	return page, err
}

func (d *dashboard) changeRun(r *http.Request, log *slog.Logger) (outcome, error) {
	ctx, engine := r.Context(), d.config.Engine
	id, action := r.PostForm.Get("id"), r.PostForm.Get("action")
	var asSeen []recipe.Option
	if nanos, err := strconv.ParseInt(r.PostForm.Get("changed"), 10, 64); err == nil {
		asSeen = append(asSeen, recipe.IfUnchanged(time.Unix(0, nanos)))
	}
	var notice string
	var err error
	switch action {
	case "resend":
		notice = "The run is resent."
		err = engine.Resend(ctx, id, asSeen...)
	case "skip":
		notice = "The step is skipped."
		err = engine.Skip(ctx, id, asSeen...)
	case "cancel":
		notice = "The run is being cancelled."
		err = engine.Cancel(ctx, id)
	case "cancel-without-undo":
		notice = "The run is being cancelled, and nothing is undone."
		err = engine.Cancel(ctx, id, recipe.NoUndo())
	case "signal":
		log = log.With("signal", r.PostForm.Get("name"))
		notice, err = d.signal(r, id)
	default:
		err = fmt.Errorf("%w: it names no action on a run", errBadForm)
	}
	if err != nil {
		return outcome{}, err
	}
	log.Info("changed a run", "action", action, "run", id)
	return outcome{location: runLink(id), notice: notice}, nil
}

func (d *dashboard) signal(r *http.Request, id string) (notice string, _ error) {
	name := r.PostForm.Get("name")
	value := cmp.Or(strings.TrimSpace(r.PostForm.Get("value")), "null")
	first, err := d.config.Engine.Signal(r.Context(), id, name, json.RawMessage(value))
	if first {
		return "Signal " + name + " is sent.", err
	}
	return "The run already had signal " + name + ", and keeps that value.", err
}
