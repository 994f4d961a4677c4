package status

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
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
	t := text.NewTable(w)
	t.Row("Store", r.Store)
	t.Row("Daemons", strconv.Itoa(len(r.Daemons)))
	t.Row("Runs", cmp.Or(strings.Join(runs, ", "), "none"))
	t.Row("Dead letters", strconv.Itoa(r.DeadLetters))
	t.Row("Paused", cmp.Or(strings.Join(pauses, ", "), "nothing"))

	heading(t, len(r.Daemons), "HOST", "PID", "VERSION", "STARTED", "LISTENS", "CONFIG")
	for _, d := range r.Daemons {
		t.Row(d.Host, strconv.Itoa(d.PID), d.Version, stamp(d.Started), d.Listen, d.Config)
	}
	heading(t, len(r.Queues), "QUEUE", "TYPE", "DEPTH", "OLDEST")
	for _, q := range r.Queues {
		t.Row(q.cells()...)
	}
	heading(t, len(r.Schedules), "SCHEDULE", "RECIPE", "LAST", "STATE", "NEXT")
	for _, s := range r.Schedules {
		t.Row(s.Name, s.Recipe, stamp(s.LastTick), string(s.LastState), s.next())
	}
	return t.Flush()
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

// heading begins a part of the table with columns of its own, unless that would have no rows.
func heading(t text.Table, rows int, cells ...string) {
	if rows > 0 {
		t.Row()
		t.Row(cells...)
	}
}
