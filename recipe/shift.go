package recipe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/proc"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const (
	// backstop is how often an idle worker asks the store, in case it has missed a wake-up.
	backstop = time.Second
	// A queue that this engine does not declare is looked into once it is this overdue,
	// so that a deploy which removes a queue strands no run.
	foreignAfter = 10 * time.Second
)

var errAborted = errors.New("the shutdown was cut short")

// A lane is this process's share of one of the store's queues. The engine's lock guards busy and behind.
type lane struct {
	claim   store.Claim // its limits
	foreign bool
	slots   int
	busy    int
	behind  bool // runs are due that found no slot
}

// A shift is one call of Run or Work: it claims due runs and gives each to a worker.
type shift struct {
	*Engine
	// These end in this order: no more claims or steps, steps are cancelled, writes are given up.
	stopping, stepping, writing context.Context
	stop, stopWriting           context.CancelFunc
	stopStepping                context.CancelCauseFunc

	bell   wake.Bell
	busy   atomic.Int64 // workers, and wake-ups of parents
	idle   wake.Bell
	chores sync.WaitGroup
}

func (e *Engine) newShift(ctx context.Context) *shift {
	s := &shift{Engine: e, bell: wake.NewBell(), idle: wake.NewBell()}
	s.stopping, s.stop = context.WithCancel(ctx)
	// Steps belong to their runs' traces, not to the caller's.
	s.stepping, s.stopStepping = context.WithCancelCause(withoutTrace(context.WithoutCancel(ctx)))
	s.writing, s.stopWriting = context.WithCancel(context.WithoutCancel(s.stepping))
	s.chores.Go(func() {
		select {
		case <-e.aborted.Done():
			s.stop()
		case <-s.stopping.Done():
		}
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	e.shifts[s] = struct{}{}
	return s
}

// ring tells the shifts that a due time has changed.
func (e *Engine) ring() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for s := range e.shifts {
		s.bell.Ring()
	}
}

func (s *shift) done() {
	if s.busy.Add(-1) == 0 {
		s.idle.Ring()
		if s != s.main.Load() {
			s.bell.Ring()
		}
	}
}

func (s *shift) runUntilStopped() error {
	for failures, reached := 0, false; ; {
		wait, err := s.pass()
		switch {
		case s.stopping.Err() != nil:
			return nil
		case errors.Is(err, store.ErrRefused) && !reached:
			return err
		case err != nil:
			failures++
			s.rt.Log.Warn("the store failed; runs wait", "error", err)
			wake.Sleep(s.stopping, storeRetry.Delay(failures, nil))
			continue
		}
		failures, reached = 0, true
		s.sweepNowAndThen()
		if wait > 0 {
			s.bell.Sleep(s.stopping, min(wait, backstop))
		}
	}
}

// runUntilIdle returns when nothing is running, and nothing is due within linger.
func (s *shift) runUntilIdle(linger time.Duration) error {
	// If this process dies, the alarm comes as its leases end. That push sets the next.
	if _, live, err := s.nextDue(s.stopping); err != nil {
		return err
	} else if live && s.Alarm != nil {
		if err := s.schedule(s.stopping, s.Lease+time.Second); err != nil {
			return err
		}
	}
	s.sweepNowAndThen()
	for s.stopping.Err() == nil {
		idle := s.busy.Load() == 0
		wait, err := s.pass()
		if err != nil && s.stopping.Err() == nil || idle && wait > linger {
			return err
		}
		if wait > 0 {
			s.bell.Sleep(s.stopping, min(wait, backstop))
		}
	}
	return nil
}

// pass claims what is due, and returns how long it is until there may be more.
func (s *shift) pass() (time.Duration, error) {
	due, err := s.due(s.stopping)
	if err != nil {
		return 0, err
	}
	wait := retention
	lanes := s.lanesOf(due)
	for queue, in := range due {
		l := lanes[queue]
		if l.foreign {
			in += foreignAfter
		}
		if in > 0 {
			wait = min(wait, in)
			continue
		}
		n, err := s.claim(queue, l)
		if err != nil {
			return 0, err
		}
		if n > 0 {
			wait = 0
		} else if l.claim.Interval > 0 && l.claim.Concurrency == 0 {
			wait = min(wait, l.claim.Interval) // another process had this turn
		}
	}
	return wait, nil
}

// lanesOf returns the lanes of these queues, and notes which have caught up.
func (s *shift) lanesOf(due map[string]time.Duration) map[string]*lane {
	s.mu.Lock()
	defer s.mu.Unlock()
	lanes := make(map[string]*lane, len(due))
	for queue, l := range s.lanes {
		in, queued := due[queue]
		l.behind = l.behind && queued && in <= 0
	}
	for queue := range due {
		if s.lanes[queue] == nil {
			s.lanes[queue] = &lane{foreign: true, slots: 16}
		}
		lanes[queue] = s.lanes[queue]
	}
	return lanes
}

func (s *shift) claim(queue string, l *lane) (int, error) {
	s.mu.Lock()
	claim := l.claim
	claim.Queue, claim.Lease, claim.Max = queue, s.Lease, min(l.slots-l.busy, store.MaxBatch)
	l.busy, l.behind = l.busy+claim.Max, true
	s.mu.Unlock()
	if claim.Max == 0 {
		return 0, nil
	}
	start := time.Now()
	// A claim that is cut off would use up attempts.
	records, err := ask(s.writing, s.Engine, func(ctx context.Context) ([]store.Record, error) { return s.store.Claim(ctx, claim) })
	s.mu.Lock()
	l.busy -= claim.Max - len(records)
	s.mu.Unlock()
	for _, record := range records {
		s.busy.Add(1)
		if r, err := decode(record); err == nil {
			s.work(r, l, start)
		} else {
			s.rt.Log.Error("cannot read a run", "error", err)
			s.vacate(l)
		}
	}
	return len(records), err
}

// occupy takes a slot for a run that is about to be created, so that it needs no claim.
func (s *shift) occupy(queue string) *lane {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.lanes[queue]
	if l.claim.Limited() || l.behind || l.busy == l.slots || s.stopping.Err() != nil {
		return nil
	}
	l.busy++
	s.busy.Add(1)
	return l
}

func (s *shift) vacate(l *lane) {
	s.mu.Lock()
	l.busy--
	behind := l.behind
	s.mu.Unlock()
	if behind {
		s.ring()
	}
	s.done()
}

// drain waits for the workers, and ends them when the time is up.
func (s *shift) drain() {
	s.stop()
	s.mu.Lock() // after this, occupy sees the stop
	delete(s.shifts, s)
	s.mu.Unlock()
	defer s.chores.Wait()
	defer s.stopWriting()
	defer s.stopStepping(errAborted)

	var longest time.Duration
	s.eachStep(func(_ *Recipe, step *StepSpec) { longest = max(longest, step.timeout) })
	if s.await(s.aborted, s.rt.ShutdownTimeout(longest)) {
		return
	}
	s.rt.Log.Warn("shutdown cut short; unfinished steps will run again")
	s.stopStepping(errAborted)
	s.await(context.Background(), proc.Grace+2*time.Second) // a step that ignores its context is left behind
}

func (s *shift) await(ctx context.Context, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for s.busy.Load() > 0 && ctx.Err() == nil {
		s.idle.Sleep(ctx, limit)
	}
	return s.busy.Load() == 0
}

// nextDue returns how long it is until any run is due, if one is live.
func (e *Engine) nextDue(ctx context.Context) (in time.Duration, live bool, err error) {
	due, err := e.due(ctx)
	if len(due) == 0 {
		return 0, false, err
	}
	return slices.Min(slices.Collect(maps.Values(due))), true, err
}

func (e *Engine) setAlarm(ctx context.Context) error {
	if e.Alarm == nil {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	in, live, err := e.nextDue(ctx)
	if err != nil || !live {
		return err
	}
	// What is due and was not claimed is held back by a limit.
	return e.schedule(ctx, max(in, time.Second))
}

func (e *Engine) schedule(ctx context.Context, after time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := e.Alarm.Schedule(ctx, after); err != nil {
		return fmt.Errorf("set the alarm: %w", err)
	}
	return nil
}

// withAlarm makes a change that leaves a run due after some time. An alarm is
// set first as well, so that the run is found even if this process dies.
func (e *Engine) withAlarm(ctx context.Context, after time.Duration, change func() error) error {
	if e.Alarm == nil {
		return change()
	}
	if err := e.schedule(ctx, 2*storeTimeout); err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	if err := e.schedule(ctx, after); err != nil {
		e.rt.Log.WarnContext(ctx, "the run may start late", "error", err)
	}
	return nil
}
