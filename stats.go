package subscriber

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/tally"
)

// HandlerStats describes what a handler has done in this process.
type HandlerStats struct {
	Name   string
	Paused bool

	Running      int
	Waiting      int       // for a slot; those in the backlog or on the queue are not counted
	RunningSince time.Time // the start of its oldest running attempt; zero if there is none

	Processed, Errors int64
	Rate, ErrorRate   float64 // attempts a second, over the last minute
	// The counts of each minute of the last hour, oldest first.
	ProcessedByMinute, ErrorsByMinute [60]int

	LastError   string
	LastErrorAt time.Time
}

// Stats describes each handler, in the order of registration. It is empty before Run.
func (s *Subscriber) Stats() []HandlerStats {
	if d := s.running.Load(); d != nil {
		return d.stats()
	}
	return nil
}

// HeldUp returns for how long busy handlers have kept the request queue with this name from being received from, or 0.
func (s *Subscriber) HeldUp(queueName string) time.Duration {
	d := s.running.Load()
	if d == nil {
		return 0
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, src := range d.sources {
		if src.info.Name == queueName {
			return src.heldUpFor()
		}
	}
	return 0
}

func (d *dispatcher) stats() []HandlerStats {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	all := make([]HandlerStats, len(d.handlers))
	for i, h := range d.handlers {
		l := h.lane
		s := l.history.stats(now)
		s.Name = h.name
		s.Paused = l.paused
		s.Running = len(l.running)
		s.Waiting = l.expected + len(l.waiting)
		for _, j := range l.running {
			if s.RunningSince.IsZero() || j.startedAt.Before(s.RunningSince) {
				s.RunningSince = j.startedAt
			}
		}
		all[i] = s
	}
	return all
}

// A result says how an attempt counts in the stats. The zero value is not counted.
type result struct {
	succeeded bool
	cause     string // of a failure
}

func (j *job) noteSuccess(ctx context.Context) {
	d := j.dispatcher
	j.result.succeeded = true
	d.metrics.processed.Add(ctx, 1, j.route.label.Add...)
	if d.runner.Log.Enabled(ctx, slog.LevelDebug) {
		j.log().DebugContext(ctx, "message handled", "duration", j.took)
	}
}

func (j *job) noteFailure(ctx context.Context, err error) (cause string) {
	d := j.dispatcher
	cause = cmp.Or(d.runner.Cause(err), "failed")
	j.result.cause = cause
	d.metrics.errors.Add(ctx, 1, j.route.label.Add...)
	if errors.Is(err, outcome.ErrRetry) {
		j.log().InfoContext(ctx, "handler asked for a retry", "attempt", j.attempts, "cause", cause)
	} else {
		j.log().ErrorContext(ctx, "handler failed", "attempt", j.attempts, "error", cause)
	}
	return cause
}

// history has the results of a lane's attempts.
type history struct {
	processed, errors             int64
	recentAttempts, recentErrors  tally.Tally
	hourlyProcessed, hourlyErrors tally.Hour
	lastError                     string
	lastErrorAt                   time.Time
}

func newHistory() history {
	minute := tally.Tally{Interval: time.Minute / tally.Slots}
	return history{recentAttempts: minute, recentErrors: minute}
}

// record takes the job's result, if it has one.
func (h *history) record(j *job) {
	r := j.result
	if r == (result{}) {
		return
	}
	j.result = result{}
	now := time.Now()
	h.recentAttempts.Add(now)
	if r.succeeded {
		h.processed++
		h.hourlyProcessed.Add(now)
		return
	}
	h.errors++
	h.recentErrors.Add(now)
	h.hourlyErrors.Add(now)
	h.lastError = r.cause
	h.lastErrorAt = now
}

func (h *history) stats(now time.Time) HandlerStats {
	return HandlerStats{
		Processed: h.processed, Errors: h.errors,
		Rate: h.recentAttempts.Rate(now, tally.Slots), ErrorRate: h.recentErrors.Rate(now, tally.Slots),
		ProcessedByMinute: h.hourlyProcessed.Counts(now), ErrorsByMinute: h.hourlyErrors.Counts(now),
		LastError: h.lastError, LastErrorAt: h.lastErrorAt,
	}
}
