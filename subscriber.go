package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

// A Subscriber receives messages from a queue and passes each to the first
// handler that matches. Register the handlers, then call Run once.
type Subscriber struct {
	rt         *runner.Runner
	middleware []Middleware
	metrics    instruments
	requests   *queueclient.Client
	routes     []*route

	aborted context.Context
	abort   context.CancelFunc
	running atomic.Pointer[dispatcher]
}

// New returns a Subscriber that receives from requests.
func New(requests Queue, opts ...Option) *Subscriber {
	o := runner.Apply(opts)
	s := &Subscriber{rt: runner.New(o.Settings), middleware: o.Middleware}
	s.metrics = newInstruments(s.rt.Telemetry)
	s.requests = s.rt.Client("request", requests)
	s.aborted, s.abort = context.WithCancel(context.Background())
	return s
}

// Queue describes the queue that the subscriber receives from.
func (s *Subscriber) Queue() QueueInfo { return s.requests.Info }

// Handle registers a handler, after those registered before. A nil match
// selects every message. Run reports any fault in the arguments.
func (s *Subscriber) Handle(name string, match Matcher, h Handler, opts ...HandlerOption) {
	if s.running.Load() != nil {
		panic("subscriber: Handle called after Run")
	}
	r := newRoute(name, match, h, opts)
	for _, wrap := range slices.Backward(s.middleware) {
		r.wrapped = wrap(r.wrapped)
	}
	s.routes = append(s.routes, r)
}

// HandleFunc is [Subscriber.Handle] for a function.
func (s *Subscriber) HandleFunc(name string, match Matcher, f HandlerFunc, opts ...HandlerOption) {
	s.Handle(name, match, f, opts...)
}

// Run handles messages until ctx ends. It then stops receiving, lets running
// handlers finish and settle, gives back the messages that were waiting for a
// busy one, and returns nil.
//
// It fails at the start if a handler cannot run or a queue refuses its
// credentials. Later outages are logged and outlasted.
func (s *Subscriber) Run(ctx context.Context) error {
	if err := s.check(ctx); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	d := newDispatcher(ctx, s)
	if !s.running.CompareAndSwap(nil, d) {
		return errors.New("the subscriber has already run")
	}

	defer s.rt.Telemetry.Observe(s.observeDeadLetters, s.metrics.stored)()
	var wg sync.WaitGroup
	if s.retries() {
		wg.Go(func() { sweepAttempts(ctx, s.rt.Store) })
	}
	s.rt.Log.InfoContext(ctx, "subscriber started", "queue", s.requests.Info.Name, "handlers", len(s.routes))
	if p, ok := s.requests.Queue.(queue.Prefetcher); ok {
		slots, longest := 0, runner.DefaultTimeout
		for _, r := range s.routes {
			slots += r.limit
			longest = max(longest, r.timeout)
		}
		p.Prefetch(slots, longest)
		defer p.StopPrefetch()
	}
	err := d.run()
	stop()
	for _, r := range s.routes {
		if e, ok := r.handler.(*Exec); ok {
			wg.Go(e.Stop)
		}
	}
	wg.Wait()
	s.rt.Log.InfoContext(ctx, "subscriber stopped", "queue", s.requests.Info.Name)
	return err
}

// Abort stops Run without a drain, as the shutdown timeout does: handlers are
// cancelled, and their messages are left for redelivery with no response and no
// attempt used. It does not wait for Run to return.
func (s *Subscriber) Abort() { s.abort() }

func (s *Subscriber) retries() bool {
	return slices.ContainsFunc(s.routes, func(r *route) bool { return r.retry != nil })
}

func (s *Subscriber) check(ctx context.Context) error {
	if s.requests == nil {
		return errors.New("there is no request queue")
	}
	var errs []error
	if len(s.routes) == 0 {
		errs = append(errs, errors.New("there are no handlers"))
	}
	if _, volatile := s.rt.Settings.Store.(*store.Memory); volatile && !s.requests.Info.Volatile {
		errs = append(errs, errors.New("a memory store would lose the dead letters of a durable queue"))
	}
	for _, r := range s.routes {
		if err := r.check(ctx, s.rt); err != nil {
			errs = append(errs, fmt.Errorf("handler %q: %w", r.name, err))
		}
	}
	if errs != nil {
		return errors.Join(errs...)
	}
	if s.retries() { // such a handler could never run
		bounded, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		if _, err := s.rt.Settings.Store.Get(bounded, "probe"); errors.Is(err, ErrRefused) {
			return err
		}
	}
	return s.rt.Check(ctx)
}

// Ready returns nil while Run is taking work. It returns the cause before the
// start, during a drain, and when a queue or the store has failed for 15 s.
func (s *Subscriber) Ready(ctx context.Context) error {
	switch d := s.running.Load(); {
	case d == nil:
		return errors.New("the subscriber has not started")
	case d.stopping.Err() != nil:
		return errors.New("the subscriber is draining")
	}
	if err := errors.Join(s.requests.Ready(), s.rt.Ready(ctx)); err != nil {
		return errors.New(s.rt.Cause(err))
	}
	return nil
}

// HandlerStats describes what a handler has done in this process.
type HandlerStats struct {
	Name              string
	Running, Waiting  int
	Processed, Errors int64
	Rate, ErrorRate   float64 // attempts a second, over the last minute
	LastError         string
	LastErrorAt       time.Time
}

// Stats describes each handler, in the order of registration. It is empty before Run.
func (s *Subscriber) Stats() []HandlerStats {
	d := s.running.Load()
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	stats := make([]HandlerStats, len(s.routes))
	for i, r := range s.routes {
		stats[i] = r.snapshot()
	}
	return stats
}
