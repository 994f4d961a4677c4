package recipe

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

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

	leftAt, doubtedAt atomic.Int64 // when a foreign run was last left alone; see doubts
	outdated          atomic.Bool  // the last doubt was right
}

// doubts reports whether to claim although the store says to wait this long,
// since the wait may be from a slower rate that a deploy has replaced.
func (l *lane) doubts(wait, lease time.Duration) bool {
	return !l.foreign && wait > l.claim.Interval+lease && (l.outdated.Load() || time.Since(time.Unix(0, l.doubtedAt.Load())) > foreignAfter)
}

// A shift is one call of Run or Work: it claims due runs and gives each to a worker.
type shift struct {
	*Engine
	// These end in this order: no more claims or steps, steps are cancelled, writes are given up.
	stopping, stepping, writing context.Context
	stop, stopWriting           context.CancelFunc
	stopStepping                context.CancelCauseFunc

	bell    wake.Bell
	busy    atomic.Int64 // workers, and wake-ups of parents
	idle    wake.Bell
	telling atomic.Bool // a run has ended here with something to publish
	chores  sync.WaitGroup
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
			in = max(in, time.Until(time.Unix(0, l.leftAt.Load()))) + foreignAfter
		}
		if in > 0 && !l.doubts(in, s.Lease) {
			wait = min(wait, in)
			continue
		}
		n, err := s.claim(queue, l)
		if err != nil {
			return 0, err
		}
		switch {
		case n > 0:
			wait = 0
			l.outdated.Store(in > 0)
		case in > 0:
			wait = min(wait, in)
			l.doubtedAt.Store(time.Now().UnixNano())
		case l.claim.Interval > 0 && l.claim.Concurrency == 0:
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
	records, err := ask(s.writing, &s.writes, func(ctx context.Context) ([]store.Record, error) { return s.store.Claim(ctx, claim) })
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
