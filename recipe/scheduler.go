package recipe

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/subscriber/subscriber/internal/drain"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const (
	// pollEvery is how often an idle scheduler asks the store, in case it has missed a wake-up.
	pollEvery = time.Second
	never     = store.MaxDelay
)

// A scheduler is one call of Run or Work. It claims the runs that are due, and gives each to a worker.
type scheduler struct {
	engine *Engine
	stages *drain.Stages
	chores sync.WaitGroup

	written wake.Bell // a run may have become due
	freed   wake.Bell // a slot that a run waits for is free, or nothing is running any more

	// These belong to the goroutine that claims.
	visits    visits
	saturated bool // runs are due for which there is no slot

	mu      sync.Mutex
	running int
	drained chan struct{} // not nil once no more may begin
	// published says that a run has been left with a response or a dead letter to send.
	published atomic.Bool
}

func (e *Engine) newScheduler(ctx context.Context) *scheduler {
	// Steps belong to their runs' traces, not to the caller's.
	ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	s := &scheduler{
		engine: e, stages: drain.New(ctx, e.aborted), written: wake.NewBell(), freed: wake.NewBell(),
	}
	s.chores.Go(func() { e.storage.store.Watch(s.stages.Taking, s.written.Ring) })
	return s
}

func (s *scheduler) stopping() bool { return s.stages.Taking.Err() != nil }

func (s *scheduler) runUntilStopped() error {
	failures := 0
	reached := false
	for !s.stopping() {
		wait, err := s.claim(s.engine.queues)
		if errors.Is(err, store.ErrRefused) && !reached {
			return err
		}
		if err != nil {
			failures++
			s.engine.runner.Log.Warn("the store failed; runs wait", "error", err)
			wake.Sleep(s.stages.Taking, health.StoreBackoff.Delay(failures))
			continue
		}
		failures = 0
		reached = true
		s.tidyNowAndThen()
		s.sleep(wait)
	}
	return nil
}

// runUntilIdle returns when nothing is running, and nothing is due within linger.
func (s *scheduler) runUntilIdle(linger time.Duration) error {
	if err := s.engine.setCrashAlarm(s.stages.Taking); err != nil {
		return err
	}
	s.tidyNowAndThen()
	for !s.stopping() {
		idle := s.idle()
		wait, err := s.claim(s.engine.queues)
		if err != nil || idle && s.idle() && wait > linger && len(s.written) == 0 {
			return err
		}
		s.sleep(wait)
	}
	return nil
}

// expectDueIn wakes the scheduler for a delayed run that it might otherwise sleep past.
func (s *scheduler) expectDueIn(after time.Duration) {
	if after > 0 && after < pollEvery {
		s.written.Ring()
	}
}

func (s *scheduler) sleep(wait time.Duration) {
	if wait <= 0 {
		return
	}
	// While the slots are full, each new run would cause a claim that cannot take it.
	const batchWakeUps = 2 * time.Millisecond
	written := s.written
	if s.saturated {
		pause := time.NewTimer(min(wait, batchWakeUps))
		defer pause.Stop()
		select {
		case <-s.freed:
			return
		case <-pause.C:
		}
	}
	timer := time.NewTimer(min(wait, pollEvery))
	defer timer.Stop()
	select {
	case <-written:
	case <-s.freed:
	case <-timer.C:
	case <-s.stages.Taking.Done():
	}
}

// claim makes one claim for these queues, starts a worker for each run, and returns how long it is until the next claim.
func (s *scheduler) claim(queues map[string]*slots) (time.Duration, error) {
	queues = maps.Clone(queues)
	maps.Copy(queues, s.visits.take())
	maps.DeleteFunc(queues, func(name string, _ *slots) bool { return s.engine.isPausedSchedule(s.stages.Taking, name) })
	c := store.Claim{Lease: s.engine.Lease, Prefix: flow.QueuePrefix}
	asked := make(map[string]int, len(queues))
	for name, queue := range queues {
		if ask := queue.reserve(); ask.Max > 0 {
			c.Asks = append(c.Asks, ask)
			asked[name] = ask.Max
		}
	}

	start := time.Now()
	claimed, err := s.engine.storage.claim(s.stages.Settling, c) // a claim that is cut off would use up attempts
	got := make(map[string]int, len(asked))
	for _, record := range claimed.Records {
		got[record.Queue]++
	}
	wait := never
	s.saturated = false
	for name, queue := range queues {
		next, queued := claimed.Next[name]
		backlog, free := queue.settle(asked[name], got[name], next, queued)
		switch {
		case !queued:
		case !backlog:
			wait = min(wait, next.In)
		case !free:
			s.saturated = true
		case got[name] > 0 || asked[name] == 0:
			wait = 0
		case queue.ask.Concurrency == 0: // another process had this turn
			wait = min(wait, max(queue.ask.Interval, 5*time.Millisecond))
		}
	}
	s.startWorkers(claimed.Records, queues, start)
	return min(wait, s.visits.plan(s.stages.Taking, s.engine, claimed.Next)), err
}

// startWorkers has each record worked on in a goroutine. It waits a moment for the runs that
// return from a pause, or the next claim would take the first to be back, whatever its priority.
func (s *scheduler) startWorkers(records []store.Record, queues map[string]*slots, claimed time.Time) {
	const patience = 250 * time.Millisecond
	back := make(chan struct{}, len(records))
	returning := 0
	for i := range records {
		record := &records[i]
		queue := queues[record.Queue]
		if queue == nil { // from an earlier claim, whose answer was lost
			queue = newSlots(record.Queue, 0, Limit{})
		}
		resumed := strings.HasPrefix(record.Queue, flow.PausedPrefix)
		if resumed {
			returning++
		}
		s.begin()
		go func() {
			s.work(record, queue, claimed)
			if resumed {
				back <- struct{}{}
			}
		}()
	}
	if returning == 0 {
		return
	}
	overdue := time.After(patience)
	for range returning {
		select {
		case <-back:
		case <-overdue:
			return
		}
	}
}

// work is for a record that was claimed after the given time.
func (s *scheduler) work(record *store.Record, queue *slots, claimed time.Time) {
	defer s.finish(queue)
	if timetable := s.engine.timetables[record.Queue]; timetable != nil {
		s.engine.tick(s.stages.Settling, timetable, *record)
		return
	}
	if w := s.workerFor(record, queue, claimed); w != nil {
		w.work()
	}
}

// workerFor returns a worker for a claimed record, or nil if it is no run that this release can read.
func (s *scheduler) workerFor(record *store.Record, queue *slots, claimed time.Time) *worker {
	run, err := flow.Decode(*record)
	if err != nil {
		s.leaveAlone(*record, err)
		return nil
	}
	w := s.newWorker(&run, queue)
	w.keepLease(claimed)
	return w
}

// leaveAlone gives back, as it was, a run that a later release may be able to read.
func (s *scheduler) leaveAlone(record store.Record, why error) {
	s.engine.runner.Log.Error("leaving a run for another worker", "error", why)
	record.Holder = ""
	record.Attempts--
	record.Data = nil
	s.engine.storage.Write(s.stages.Settling, store.Write{Record: record, After: strayAfter}) // if this fails, the end of the lease gives it back
}

// begin counts a piece of work that the drain waits for.
func (s *scheduler) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running++
}

// tryBegin is begin for other goroutines than the one that claims. It reports false once the drain has begun.
func (s *scheduler) tryBegin() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping() {
		return false
	}
	s.running++
	return true
}

// finish ends what begin counted, and frees its slot if it has one.
func (s *scheduler) finish(queue *slots) {
	wanted := queue != nil && queue.free()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running--
	if wanted || s.running == 0 && s != s.engine.main.Load() {
		s.freed.Ring()
	}
	if s.running == 0 && s.drained != nil {
		close(s.drained)
		s.drained = nil
	}
}

func (s *scheduler) idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running == 0
}

// whenIdle returns a channel that is closed once nothing is running.
func (s *scheduler) whenIdle() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	idle := make(chan struct{})
	if s.running == 0 {
		close(idle)
	} else {
		s.drained = idle
	}
	return idle
}

// drain waits for the workers, and ends them when the time is up.
func (s *scheduler) drain() {
	e := s.engine
	s.stages.Stop()
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		s.publishLast()
	}()
	var longest time.Duration
	e.eachCall(func(_ *preparedRecipe, c *call) { longest = max(longest, c.spec.timeout) })
	s.stages.Wait(drained, drain.Timeout(e.runner.Settings.ShutdownTimeout, longest), e.runner.Log)
	s.chores.Wait()
}

// publishLast waits for the workers, and then sends the responses and dead
// letters of the runs that ended during the drain. An outage is not waited out.
func (s *scheduler) publishLast() {
	outgoing := map[string]*slots{flow.ReplyQueue: s.engine.queues[flow.ReplyQueue], flow.DeadQueue: s.engine.queues[flow.DeadQueue]}
	<-s.whenIdle()
	for start := time.Now(); s.published.Load() && time.Since(start) < time.Second && s.stages.Working.Err() == nil; {
		s.visits.take()
		if _, err := s.claim(outgoing); err != nil || s.idle() {
			return
		}
		<-s.whenIdle()
	}
}
