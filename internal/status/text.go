package status

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/recipe"
)

// WriteText prints the report for a terminal, without its Problems.
func (r Report) WriteText(w io.Writer) error {
	var runs, pauses []string
	for _, state := range recipe.States() {
		if n := r.Runs[state]; n > 0 {
			runs = append(runs, fmt.Sprint(n, " ", state))
		}
	}
	for _, p := range r.Pauses {
		pauses = append(pauses, p.Name+" since "+stamp(p.Since))
	}
	t := table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	t.row("Store", r.Store)
	t.row("Daemons", strconv.Itoa(len(r.Daemons)))
	t.row("Runs", cmp.Or(strings.Join(runs, ", "), "none"))
	t.row("Dead letters", strconv.Itoa(r.DeadLetters))
	t.row("Paused", cmp.Or(strings.Join(pauses, ", "), "nothing"))

	t.heading(len(r.Daemons), "HOST", "PID", "VERSION", "STARTED", "LISTENS", "CONFIG")
	for _, d := range r.Daemons {
		t.row(d.Host, strconv.Itoa(d.PID), d.Version, stamp(d.Started), d.Listen, d.Config)
	}
	t.heading(len(r.Queues), "QUEUE", "TYPE", "DEPTH", "OLDEST")
	for _, q := range r.Queues {
		t.row(q.cells()...)
	}
	t.heading(len(r.Schedules), "SCHEDULE", "RECIPE", "LAST", "STATE", "NEXT")
	for _, s := range r.Schedules {
		t.row(s.Name, s.Recipe, stamp(s.LastTick), string(s.LastState), s.next())
	}
	return t.writer.Flush()
}

func (q Queue) cells() []string {
	system := q.System
	depth := "unknown"
	oldest := "unknown"
	if q.Handler != "" {
		system = "backlog of " + q.Handler
	}
	if q.Depth != nil {
		depth = strconv.Itoa(*q.Depth)
	}
	switch {
	case depth == "0", q.Oldest != nil && *q.Oldest == 0:
		oldest = ""
	case q.Oldest != nil:
		oldest = text.Duration(q.Oldest.Duration())
	}
	return []string{q.Name, system, depth, oldest}
}

func (s Schedule) next() string {
	switch {
	case s.Paused:
		return "paused"
	case s.Overdue > 0:
		return "overdue by " + text.Duration(s.Overdue.Duration())
	}
	return stamp(s.Next)
}

func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// A table reports a failed write when it is flushed.
type table struct{ writer *tabwriter.Writer }

func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(text.Harmless(cell, ""), "-")
	}
	_, _ = fmt.Fprintln(t.writer, strings.Join(cells, "\t"))
}

// heading begins a table of its own, unless that would have no rows.
func (t table) heading(rows int, cells ...string) {
	if rows > 0 {
		_, _ = fmt.Fprintln(t.writer)
		t.row(cells...)
	}
}
