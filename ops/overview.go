package ops

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/deadlist"
	"github.com/subscriber/subscriber/internal/pause"
	"github.com/subscriber/subscriber/internal/seq"
	"github.com/subscriber/subscriber/internal/status"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/recipe"
)

const (
	// tileLimit is where the overview stops counting.
	tileLimit = 100_000
	// warnAfter is how long something may wait before the overview points at it.
	warnAfter = time.Minute
)

type overviewPage struct {
	NotReady  string
	Warnings  []string
	Report    status.Report
	Tiles     []tile
	Chart     chart
	Queues    []queueRow
	Handlers  []handlerRow
	Recipes   []recipeRow
	Schedules []scheduleRow
	// OtherPauses are the paused names that have no row above, and so no switch there.
	OtherPauses []pauseSwitch
	Dead        []deadlist.Entry
}

type tile struct {
	Count, Label, Link string
	Alarming           bool
}

// A pauseSwitch is the button that pauses or resumes a name. Without a store it has no Name, and is not shown.
type pauseSwitch struct {
	Name   string
	Paused bool
}

type queueRow struct {
	Queue  status.Queue
	HeldUp time.Duration // how long this process has had no room for its messages
}

type handlerRow struct {
	Stats  subscriber.HandlerStats
	Switch pauseSwitch
}

type recipeRow struct {
	Stats  recipe.Stats
	Switch pauseSwitch
}

type scheduleRow struct {
	Schedule status.Schedule
	Switch   pauseSwitch
}

// overview shows what it can even when the store is down, which is when it is needed.
func (d *dashboard) overview(r *http.Request, f *frame) (overviewPage, error) {
	f.Title = "Overview"
	f.Section = "overview"
	f.Refresh = 5
	ctx, cancel := context.WithTimeout(r.Context(), reportTimeout)
	defer cancel()
	var page overviewPage
	if err := d.config.ready(ctx); err != nil {
		page.NotReady = err.Error()
	}
	for e, err := range seq.Take(d.dead.All(ctx, deadlist.Filter{}), 5) {
		if err != nil {
			page.Warnings = append(page.Warnings, "Cannot list the dead letters: "+err.Error())
			break
		}
		page.Dead = append(page.Dead, e)
	}
	page.Report = d.reports.read(ctx)
	page.Tiles = tiles(page.Report)
	d.addRows(&page)
	page.Warnings = append(page.Warnings, page.warnings()...)
	return page, nil
}

func tiles(report status.Report) []tile {
	capped := func(n int) string {
		if n >= tileLimit {
			return number(tileLimit) + "+"
		}
		return number(n)
	}
	all := []tile{{Count: capped(report.DeadLetters), Label: "dead letters", Link: "dead", Alarming: report.DeadLetters > 0}}
	for _, state := range recipe.States() {
		if n, ok := report.Runs[state]; ok && state != recipe.Dead {
			all = append(all, tile{Count: capped(n), Label: "runs " + string(state), Link: "runs?state=" + string(state)})
		}
	}
	return all
}

func (d *dashboard) addRows(page *overviewPage) {
	listed := map[string]bool{}
	switchFor := func(name string) pauseSwitch {
		if d.config.DeadLetters.Store == nil {
			return pauseSwitch{}
		}
		listed[name] = true
		return pauseSwitch{Name: name, Paused: slices.ContainsFunc(page.Report.Pauses, func(p status.Pause) bool { return p.Name == name })}
	}
	for _, q := range page.Report.Queues {
		row := queueRow{Queue: q}
		if d.config.Subscriber != nil && q.Handler == "" {
			row.HeldUp = d.config.Subscriber.HeldUp(q.Name).Truncate(time.Second)
		}
		page.Queues = append(page.Queues, row)
	}
	if d.config.Subscriber != nil {
		for _, stats := range d.config.Subscriber.Stats() {
			page.Handlers = append(page.Handlers, handlerRow{Stats: stats, Switch: switchFor(stats.Name)})
			page.Chart.add(stats.ProcessedByMinute, stats.ErrorsByMinute)
		}
	}
	if d.config.Engine != nil {
		for _, stats := range d.config.Engine.Stats() {
			page.Recipes = append(page.Recipes, recipeRow{Stats: stats, Switch: switchFor(stats.Name)})
			page.Chart.add(stats.ProcessedByMinute, stats.ErrorsByMinute)
		}
	}
	for _, schedule := range page.Report.Schedules {
		page.Schedules = append(page.Schedules, scheduleRow{Schedule: schedule, Switch: switchFor(schedule.Name)})
	}
	for _, p := range page.Report.Pauses {
		if !listed[p.Name] {
			page.OtherPauses = append(page.OtherPauses, pauseSwitch{Name: p.Name, Paused: true})
		}
	}
}

// warnings says in words what the tables show to be wrong.
func (p overviewPage) warnings() []string {
	var all []string
	warn := func(format, name string, d time.Duration) {
		if d >= warnAfter {
			all = append(all, fmt.Sprintf(format, name, text.Duration(d)))
		}
	}
	for _, problem := range p.Report.Problems {
		all = append(all, "Cannot read "+problem)
	}
	for _, row := range p.Queues {
		if oldest := row.Queue.Oldest; oldest != nil && oldest.Duration() >= warnAfter {
			warn("A message of queue %s has waited for %s.", row.Queue.Name, oldest.Duration())
		} else {
			warn("Nothing has been taken from queue %s for %s, since a handler has no room.", row.Queue.Name, row.HeldUp)
		}
	}
	for _, row := range p.Handlers {
		if failing(row.Stats.ProcessedByMinute, row.Stats.ErrorsByMinute) {
			all = append(all, fmt.Sprintf("Handler %s is failing.", row.Stats.Name))
		}
	}
	for _, row := range p.Recipes {
		if failing(row.Stats.ProcessedByMinute, row.Stats.ErrorsByMinute) {
			all = append(all, fmt.Sprintf("Recipe %s is failing.", row.Stats.Name))
		}
	}
	for _, row := range p.Schedules {
		warn("Schedule %s is overdue by %s.", row.Schedule.Name, row.Schedule.Overdue.Duration())
	}
	return all
}

// failing reports whether a quarter or more of the attempts of the last 15 minutes failed, and not just one or two.
func failing(succeeded, failed [60]int) bool {
	recent := len(failed) - 15
	failures := sum(failed[recent:])
	return failures >= 3 && 3*failures >= sum(succeeded[recent:])
}

func (d *dashboard) pause(r *http.Request, log *slog.Logger) (outcome, error) {
	name, action := r.PostForm.Get("name"), r.PostForm.Get("action")
	if action != "pause" && action != "resume" || name == "" || len(name) > 1000 || d.config.DeadLetters.Store == nil {
		return outcome{}, fmt.Errorf("%w: it must pause or resume a name, in a store", errBadForm)
	}
	var err error
	switch engine := d.config.Engine; {
	case engine == nil:
		_, err = pause.Change(r.Context(), d.config.DeadLetters.Store, name, action == "pause")
	case action == "pause":
		err = engine.Pause(r.Context(), name)
	default:
		err = engine.Resume(r.Context(), name)
	}
	if err != nil {
		return outcome{}, err
	}
	log.Info("changed a pause", "action", action, "name", name)
	if action == "pause" {
		return outcome{location: "./", notice: name + " is paused in every process. Work in hand finishes, and the rest waits."}, nil
	}
	return outcome{location: "./", notice: name + " is resumed."}, nil
}
