// Package status gathers what an operator asks first, for the command line and
// the dashboard: who is working, what is waiting, and what is stuck.
package status

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/backlog"
	"github.com/subscriber/subscriber/internal/deadletter"
	"github.com/subscriber/subscriber/internal/pause"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

// A Source names what to report on. Any part may be missing.
type Source struct {
	Store  store.Store
	Place  string // where the store is, without credentials
	Queues []queue.Queue
	Engine *recipe.Engine
	// CountLimit is where the counts of runs and dead letters stop, unless it is 0.
	CountLimit int
}

// A Report is the state of a source. A part that could not be read is empty, and is among the Problems.
type Report struct {
	Store   string               `json:"store"`
	Daemons []Daemon             `json:"daemons"`
	Queues  []Queue              `json:"queues"`
	Runs    map[recipe.State]int `json:"runs"`
	// DeadLetters counts the dead messages and the dead runs.
	DeadLetters int        `json:"dead_letters"`
	Schedules   []Schedule `json:"schedules"`
	Pauses      []Pause    `json:"pauses"`
	Problems    []string   `json:"problems,omitempty"`
}

// A Queue says what waits in a queue, or in the store for one of its handlers.
type Queue struct {
	Name    string `json:"name"`
	System  string `json:"type"`
	Handler string `json:"backlog_of,omitempty"`
	// These are nil if the broker does not tell.
	Depth  *int     `json:"depth"`
	Oldest *Seconds `json:"oldest_age_seconds"`
}

// Seconds is a duration that JSON has as a number of seconds.
type Seconds time.Duration

// Duration returns s as a duration.
func (s Seconds) Duration() time.Duration { return time.Duration(s) }

// MarshalJSON implements [json.Marshaler].
func (s Seconds) MarshalJSON() ([]byte, error) { return json.Marshal(s.Duration().Seconds()) }

// A Schedule says when a schedule last ran, and when it runs next.
type Schedule struct {
	Name      string       `json:"name"`
	Recipe    string       `json:"recipe"`
	Cron      string       `json:"cron"`
	TimeZone  string       `json:"time_zone"`
	Paused    bool         `json:"paused"`
	Next      time.Time    `json:"next,omitzero"`
	Overdue   Seconds      `json:"overdue_seconds,omitempty"`
	LastTick  time.Time    `json:"last,omitzero"`
	LastRun   string       `json:"last_run,omitempty"`
	LastState recipe.State `json:"last_state,omitempty"`
}

// A Pause holds the handler, recipe or schedule of its name.
type Pause struct {
	Name  string    `json:"name"`
	Since time.Time `json:"since"`
}

// readTimeout keeps a broker that hangs from hiding the rest of a report for long.
const readTimeout = 15 * time.Second

// Read reads all parts of a report at once.
func (s Source) Read(ctx context.Context) Report {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	r := Report{Store: s.Place, Daemons: []Daemon{}, Queues: []Queue{}, Runs: map[recipe.State]int{}, Schedules: []Schedule{}, Pauses: []Pause{}}
	queues := make([][]Queue, len(s.Queues))
	errs := make([]error, len(s.Queues)+1)
	var wg sync.WaitGroup
	for i, q := range s.Queues {
		wg.Go(func() { queues[i], errs[i+1] = s.readQueue(ctx, q) })
	}
	if err := s.readStore(ctx, &r); err != nil {
		errs[0] = fmt.Errorf("the store: %w", err)
	}
	wg.Wait()
	r.Queues = append(r.Queues, slices.Concat(queues...)...)
	for _, err := range errs {
		if err != nil {
			r.Problems = append(r.Problems, err.Error())
		}
	}
	return r
}

func (s Source) readStore(ctx context.Context, r *Report) error {
	if s.Store != nil {
		daemons, _, err := heartbeats(ctx, s.Store)
		if err != nil {
			return err
		}
		r.Daemons = append(r.Daemons, daemons...)
		pauses, err := pause.Read(ctx, s.Store)
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(pauses)) {
			r.Pauses = append(r.Pauses, Pause{Name: name, Since: pauses[name]})
		}
		r.DeadLetters, err = deadletter.Count(ctx, s.Store, "", s.CountLimit)
		if err != nil {
			return err
		}
	}
	if s.Engine == nil {
		return nil
	}
	for _, state := range recipe.States() {
		n, err := s.Engine.Count(ctx, recipe.Filter{State: state}, s.CountLimit)
		if err != nil {
			return err
		}
		r.Runs[state] = n
	}
	r.DeadLetters += r.Runs[recipe.Dead]
	schedules, err := s.Engine.Schedules(ctx)
	for _, each := range schedules {
		r.Schedules = append(r.Schedules, Schedule{
			Name: each.Name, Recipe: each.Recipe, Cron: each.Cron, TimeZone: cmp.Or(each.TimeZone, "UTC"), Paused: each.Paused,
			Next: each.Next, Overdue: Seconds(each.Overdue), LastTick: each.LastTick, LastRun: each.LastRun, LastState: each.LastState,
		})
	}
	return err
}

// readQueue returns the queue itself, and then each backlog that the store has of it.
func (s Source) readQueue(ctx context.Context, q queue.Queue) ([]Queue, error) {
	info := q.Info()
	rows := []Queue{{Name: info.Name, System: info.System}}
	var backlogErr, depthErr error
	if s.Store != nil {
		var depths map[string]queue.Depth
		depths, backlogErr = backlog.Depths(ctx, s.Store, info.Name)
		for _, handler := range slices.Sorted(maps.Keys(depths)) {
			rows = append(rows, Queue{Name: info.Name, System: info.System, Handler: handler}.with(depths[handler]))
		}
	}
	if measurer, ok := q.(queue.Measurer); ok {
		var depth queue.Depth
		depth, depthErr = measurer.Depth(ctx)
		if depthErr == nil {
			rows[0] = rows[0].with(depth)
		}
	}
	if err := cmp.Or(backlogErr, depthErr); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return rows, fmt.Errorf("queue %q: %w", info.Name, err)
	}
	return rows, nil
}

func (q Queue) with(d queue.Depth) Queue {
	q.Depth = &d.Messages
	if d.OldestAge >= 0 {
		q.Oldest = new(Seconds(d.OldestAge))
	}
	return q
}
