package recipe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

// A schedule is one record that is due at its next tick, in a queue that only the engines with the schedule ask.
const (
	schedulePrefix      = "schedule:"
	scheduleQueuePrefix = flow.QueuePrefix + "/schedule/"
)

// A Schedule starts a run at each tick, once across all engines on the store,
// with the ID NAME@TIME. After downtime or a pause only the latest missed tick runs. A tick
// is skipped while the run of the one before is running or waiting.
type Schedule struct {
	Name string
	// Cron is five fields, "@daily" and the like, or "@every 90s", which counts from the epoch.
	Cron     string
	TimeZone string // such as "Europe/Stockholm"; the default is UTC
	Recipe   string
	Input    any // as for [Engine.Start]
}

// Next returns the first tick after a time.
func (s Schedule) Next(after time.Time) (time.Time, error) {
	next, err := parseTicks(s.Cron, s.TimeZone)
	if err != nil {
		return time.Time{}, err
	}
	zone, _ := loadZone(s.TimeZone) // parseTicks has loaded it
	return next(after).In(zone), nil
}

// Schedule adds schedules, whose recipes the engine must have.
func (e *Engine) Schedule(schedules ...Schedule) {
	if e.stillOpen("Schedule") {
		e.schedules = append(e.schedules, schedules...)
	}
}

// A timetable is a schedule that has been checked.
type timetable struct {
	schedule Schedule
	next     ticks
	input    []byte
}

func (e *Engine) timetableOf(s Schedule) (*timetable, error) {
	if e.added[s.Recipe] == nil {
		return nil, fmt.Errorf("recipe %q is unknown", s.Recipe)
	}
	next, cronErr := parseTicks(s.Cron, s.TimeZone)
	input, err := jsonText(s.Input)
	if err == nil {
		err = e.added[s.Recipe].checkStart(input)
	}
	return &timetable{s, next, input}, cmp.Or(checkName(s.Name), cronErr, err)
}

// checkStart reports why every run with this input would be dead at once, if it would.
func (r *Recipe) checkStart(message []byte) error {
	input, data, err := parseInput(message)
	if err != nil {
		return err
	}
	run := flow.New(new(flow.Recipe).Prepare(), flow.Seed{Input: input, Data: data})
	_, err = r.accept(context.Background(), &run)
	return err
}

func (e *Engine) checkSchedules() error {
	var errs []error
	seen := map[string]bool{}
	for _, s := range e.schedules {
		_, err := e.timetableOf(s)
		if seen[s.Name] {
			err = errors.New("the name is a duplicate")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("schedule %q: %w", s.Name, err))
		}
		seen[s.Name] = true
	}
	return errors.Join(errs...)
}

func (e *Engine) prepareSchedules() {
	e.timetables = map[string]*timetable{}
	for _, s := range e.schedules {
		queue := scheduleQueuePrefix + s.Name
		e.timetables[queue], _ = e.timetableOf(s) // Validate has passed it
		e.queues[queue] = newSlots(queue, 1, Limit{})
	}
}

// scheduleState is the data of a schedule's record.
type scheduleState struct {
	Cron     string    `json:"cron"`
	TimeZone string    `json:"zone,omitempty"`
	Next     time.Time `json:"next"`
	LastRun  string    `json:"last_run,omitempty"`
	LastTick time.Time `json:"last_tick,omitzero"`
	Skipped  time.Time `json:"skipped,omitzero"` // the first tick since then that started no run
}

func (e *Engine) loadSchedule(ctx context.Context, name string) (store.Record, scheduleState, error) {
	var state scheduleState
	record, err := storeio.Lookup(ctx, e.storage, schedulePrefix+name)
	if err == nil && record.Version > 0 {
		err = json.Unmarshal(record.Data, &state)
	}
	return record, state, err
}

// saveSchedule makes the record due at the state's next tick.
func (e *Engine) saveSchedule(ctx context.Context, name string, version int64, state scheduleState) error {
	data, err := json.Marshal(state)
	if err != nil {
		return err
	}
	record := store.Record{ID: schedulePrefix + name, Version: version, Queue: scheduleQueuePrefix + name, Data: data}
	after := min(max(state.Next.Sub(e.now()), 0), store.MaxDelay)
	return e.storage.Write(ctx, store.Write{Record: record, After: after})[0]
}

// storeSchedules creates the records of new schedules, and updates those whose
// times have changed. A restart leaves a record as it is, so no tick is lost to one.
func (e *Engine) storeSchedules(ctx context.Context) error {
	for _, t := range e.timetables {
		s := t.schedule
		record, state, err := e.loadSchedule(ctx, s.Name)
		if err == nil && (state.Cron != s.Cron || state.TimeZone != s.TimeZone) {
			state.Cron, state.TimeZone = s.Cron, s.TimeZone
			state.Next = t.next(e.now())
			err = e.saveSchedule(ctx, s.Name, record.Version, state)
		}
		if err != nil && !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	return nil
}

// isPausedSchedule reports whether a queue of the store is that of a schedule which is paused.
func (e *Engine) isPausedSchedule(ctx context.Context, queue string) bool {
	t := e.timetables[queue]
	return t != nil && e.pauses.Get(ctx).Has(t.schedule.Name)
}

// tick handles a schedule's record that was claimed. If that fails, the end of its lease brings it back.
func (e *Engine) tick(ctx context.Context, t *timetable, record store.Record) {
	if err := e.fire(ctx, t, record); err != nil && !errors.Is(err, store.ErrConflict) {
		e.runner.Log.WarnContext(ctx, "a schedule's tick is late", "schedule", t.schedule.Name, "error", err)
	}
}

func (e *Engine) fire(ctx context.Context, t *timetable, record store.Record) error {
	s, now := t.schedule, e.now()
	var state scheduleState
	if err := json.Unmarshal(record.Data, &state); err != nil {
		return err
	}
	if state.Cron != s.Cron || state.TimeZone != s.TimeZone { // a deploy has changed it, and the new times have missed no tick
		state.Cron, state.TimeZone = s.Cron, s.TimeZone
		state.Next = t.next(now.Add(-e.Lease))
	}
	if state.Next.After(now) {
		return e.saveSchedule(ctx, s.Name, record.Version, state)
	}

	tick := t.next.latest(state.Next, now)
	id := s.Name + "@" + tick.UTC().Format(time.RFC3339)
	busy, err := e.isLive(ctx, state.LastRun)
	switch {
	case err != nil:
		return err
	case e.pauses.Get(ctx).Has(s.Name):
		return e.saveSchedule(ctx, s.Name, record.Version, state) // it stays due until the resume
	case busy && state.LastRun != id:
		e.runner.Log.WarnContext(ctx, "skipping a tick, since the run of the one before has not ended", "schedule", s.Name, "tick", tick, "runId", state.LastRun)
		if state.Skipped.IsZero() {
			state.Skipped = tick
		}
	default:
		state.LastRun, state.LastTick = id, tick
		state.Skipped = time.Time{}
		if err := e.startTick(ctx, t, &record, state); err != nil {
			return err
		}
	}
	state.Next = t.next(now)
	return e.saveSchedule(ctx, s.Name, record.Version, state)
}

// startTick notes the run before it creates it, so that after a crash the next tick still knows of it.
func (e *Engine) startTick(ctx context.Context, t *timetable, record *store.Record, state scheduleState) (err error) {
	record.Data, err = json.Marshal(state)
	if err != nil {
		return err
	}
	if err := e.storage.Write(ctx, store.Write{Op: store.Patch, Record: *record})[0]; err != nil {
		return err
	}
	record.Version++
	_, err = e.start(ctx, t.schedule.Recipe, t.input, startSettings{id: state.LastRun})
	if errors.Is(err, ErrConflict) { // the tick's ID is taken, so it has had a run
		return nil
	}
	return err
}

func (e *Engine) isLive(ctx context.Context, id string) (bool, error) {
	records, err := e.storage.peek(ctx, flow.IDPrefix+id)
	return err == nil && flow.State(records[0].State).Live(), err
}
