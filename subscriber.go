package subscriber

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/internal/wake"
)

// A Subscriber receives messages from its request queues and passes each to the
// first handler that matches. Register the handlers, then call Run once.
type Subscriber struct {
	runner     *runner.Runner
	middleware []Middleware
	requests   []Queue

	changing wake.Lock // held while handlers are checked and put to work
	handlers []*handler

	aborted context.Context
	abort   context.CancelFunc
	running atomic.Pointer[dispatcher]
}

// New returns a Subscriber that receives from requests, and from any queue given with [WithRequestQueue].
func New(requests Queue, opts ...Option) *Subscriber {
	o := runner.Apply(opts)
	s := &Subscriber{runner: runner.New(o.Settings), middleware: o.Middleware, changing: wake.NewLock()}
	s.requests = append([]Queue{requests}, o.Settings.Requests...)
	s.aborted, s.abort = context.WithCancel(context.Background())
	return s
}

// Queue describes the first request queue.
func (s *Subscriber) Queue() QueueInfo { return s.Queues()[0] }

// Queues describes the request queues.
func (s *Subscriber) Queues() []QueueInfo {
	infos := make([]QueueInfo, len(s.requests))
	for i, q := range s.requests {
		if q != nil {
			infos[i] = q.Info()
		}
	}
	return infos
}

// Handle registers a handler, after those registered before. A nil match
// selects every message. Run reports any fault in the arguments.
func (s *Subscriber) Handle(name string, match Matcher, h Handler, opts ...HandlerOption) {
	if s.running.Load() != nil {
		panic("subscriber: Handle called after Run; use Reload")
	}
	s.handlers = append(s.handlers, newHandler(name, match, h, s.middleware, opts))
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
	d, err := s.start(ctx)
	if err != nil {
		return err
	}
	log := s.runner.Log.With("queue", s.queueNames())
	log.InfoContext(ctx, "subscriber started", "handlers", len(d.stats()))
	err = d.run()
	log.InfoContext(ctx, "subscriber stopped")
	return err
}

func (s *Subscriber) start(ctx context.Context) (*dispatcher, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.running.Load() != nil {
		return nil, errors.New("the subscriber has already run")
	}
	if err := s.checkHandlers(ctx); err != nil {
		return nil, err
	}
	if err := s.checkBackEnds(ctx); err != nil {
		return nil, err
	}
	d := newDispatcher(ctx, s)
	d.install(s.handlers)
	s.running.Store(d)
	return d, nil
}

// Reload replaces all handlers with those that register gives to next, which
// has no other use. If Run would refuse them, the old ones stay. Of the
// options, only [WithSecrets] has an effect: it adds to the secrets.
//
// Running messages finish as they began, and all others go to the new handlers.
// A handler that keeps its name keeps its order, and its limits count the old one's work.
func (s *Subscriber) Reload(ctx context.Context, register func(next *Subscriber), opts ...Option) error {
	s.runner.Telemetry.AddSecrets(runner.Apply(opts).Settings.Telemetry.Secrets)
	next := &Subscriber{runner: s.runner, middleware: s.middleware, requests: s.requests}
	register(next)
	if err := next.checkHandlers(ctx); err != nil {
		return err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	s.handlers = next.handlers
	if d := s.running.Load(); d != nil {
		d.install(s.handlers)
	}
	return nil
}

// Abort stops Run without a drain, as the shutdown timeout does: handlers are
// cancelled, and their messages are left for redelivery with no response and no
// attempt used. It does not wait for Run to return.
func (s *Subscriber) Abort() { s.abort() }

// Ready returns nil while Run is taking work. It returns the cause before the
// start, during a drain, while the process is short of descriptors, processes,
// memory or disk, and when a queue or the store has failed for 15 s.
func (s *Subscriber) Ready(ctx context.Context) error {
	d := s.running.Load()
	if d == nil {
		return errors.New("the subscriber has not started")
	}
	if d.stopping() {
		return errors.New("the subscriber is draining")
	}
	var errs []error
	for _, src := range d.sources {
		errs = append(errs, src.requests.client.Ready())
	}
	if err := errors.Join(append(errs, s.runner.Ready(ctx))...); err != nil {
		return errors.New(s.runner.Cause(err))
	}
	return nil
}

func (s *Subscriber) queueNames() string {
	var names []string
	for _, info := range s.Queues() {
		names = append(names, info.Name)
	}
	return strings.Join(names, ", ")
}
