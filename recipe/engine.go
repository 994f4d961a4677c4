package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/pause"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

// An Engine starts, inspects and works on the runs in a store. Set its fields,
// declare its queues and add its recipes and schedules before any other call. It
// is then safe for concurrent use. One that only starts, signals or inspects runs need not Run.
type Engine struct {
	// Workers is how many steps of each queue run at once in this process. The default is 256.
	Workers int
	// Lease is how soon a dead worker's runs resume. The default is 15s. Engines on one store should agree on it.
	Lease time.Duration
	// Alarm, if set, is told when to have Work called.
	Alarm Alarm

	options    []subscriber.Option
	middleware []subscriber.Middleware
	runner     *runner.Runner
	storage    *storage
	pauses     *pause.Cache
	metrics    instruments

	// What the program has added, until the first use freezes it.
	added     map[string]*Recipe
	limits    map[string]Limit
	schedules []Schedule
	faults    []error
	frozen    atomic.Bool
	tooLate   atomic.Pointer[error]

	// prepare makes these once, and they never change.
	prepare    func() error
	recipes    map[string]*preparedRecipe
	queues     map[string]*slots // by the store's name for the queue
	timetables map[string]*timetable

	aborted context.Context
	abort   context.CancelFunc
	main    atomic.Pointer[scheduler] // Run's

	local       localRuns
	results     results
	families    families
	counts      countCache
	largeOutput wake.Lock    // lets one large fan-out at a time into memory
	tidiedAt    atomic.Int64 // in Unix nanoseconds

	// injectFailure, in a trial, returns the error that a call is to fail with, or nil.
	injectFailure func(label string) error
}

// An Alarm wakes workers that scale to zero. Package cloudtasks has one.
type Alarm interface {
	// Schedule makes sure that [Engine.Work] is called somewhere, after about this long.
	Schedule(ctx context.Context, after time.Duration) error
}

// A Limit holds for a queue of steps across all engines on a store. Zero fields do not limit.
type Limit struct {
	Concurrency int
	Rate        subscriber.Rate
}

// NewEngine returns an engine on a store, which it does not close. Of the
// options it uses those for logs, telemetry, secrets, middleware, call rates, the
// shutdown timeout and the response and dead-letter queues.
func NewEngine(s store.Store, opts ...subscriber.Option) *Engine {
	options := runner.Apply(opts)
	options.Settings.Store = s
	e := &Engine{
		options: opts, middleware: options.Middleware, runner: runner.New(options.Settings),
		storage: newStorage(s), pauses: pause.NewCache(s), largeOutput: wake.NewLock(),
		added: map[string]*Recipe{}, limits: map[string]Limit{defaultQueue: {}},
	}
	e.metrics = newInstruments(e.runner.Telemetry)
	e.aborted, e.abort = context.WithCancel(context.Background())
	e.prepare = sync.OnceValue(e.setUp)
	if s == nil {
		e.faults = append(e.faults, errors.New("the engine has no store"))
	}
	return e
}

// lookUp returns a recipe, or nil. An engine with faults knows none, and can still cancel, resend and inspect.
func (e *Engine) lookUp(name string) *preparedRecipe {
	_ = e.prepare()
	return e.recipes[name]
}

func (e *Engine) eachCall(visit func(*preparedRecipe, *call)) {
	for _, prepared := range e.recipes {
		for _, c := range prepared.calls {
			visit(prepared, c)
		}
	}
}

// Check is Validate, and also looks for the commands and tries the queues' credentials, as Run does.
func (e *Engine) Check(ctx context.Context) error {
	errs := []error{e.usable()}
	e.eachCall(func(prepared *preparedRecipe, c *call) {
		if checker, ok := c.spec.handler.(subscriber.Checker); ok {
			if err := checker.Check(ctx); err != nil {
				errs = append(errs, fmt.Errorf("recipe %q: step %q: %w", prepared.recipe.name, c.label, err))
			}
		}
	})
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return e.runner.Check(ctx)
}

// Run works on runs until ctx ends. It then lets running steps finish and be
// checkpointed, and returns nil. It fails at the start if Check does or the
// store refuses it. Later outages are logged and outlasted.
func (e *Engine) Run(ctx context.Context) error {
	if err := e.Check(ctx); err != nil {
		return err
	}
	defer e.stopCommands()
	defer e.observe()()
	s := e.newScheduler(ctx)
	e.main.Store(s)
	err := s.runUntilStopped()
	s.drain()
	return errors.Join(err, e.setAlarm(ctx))
}

// Work works on the runs that are due until none is left or ctx ends, waits for
// their steps, and sets the Alarm for the next due time. It is for workers
// that scale to zero, and may be called concurrently.
func (e *Engine) Work(ctx context.Context) error {
	if err := e.usable(); err != nil {
		return err
	}
	s := e.newScheduler(ctx)
	err := s.runUntilIdle(time.Second)
	s.drain()
	return errors.Join(err, e.setAlarm(ctx))
}

// Abort stops Run and Work without a drain, as the shutdown timeout does:
// running steps are cancelled and left for another worker, with no attempt used.
func (e *Engine) Abort() { e.abort() }

func (e *Engine) stopCommands() {
	var wg sync.WaitGroup
	e.eachCall(func(_ *preparedRecipe, c *call) {
		if command, ok := c.spec.handler.(*subscriber.Exec); ok {
			wg.Go(command.Stop)
		}
	})
	wg.Wait()
}

// Ready returns nil while the engine can take work. It returns the cause before
// Run (unless there is an Alarm), during a drain, while the process is short of
// resources, and when the store or a queue has failed for 15 s.
func (e *Engine) Ready(ctx context.Context) error {
	switch s := e.main.Load(); {
	case s == nil && e.Alarm == nil:
		return errors.New("the engine has not started")
	case s != nil && s.stages.Taking.Err() != nil:
		return errors.New("the engine is draining")
	}
	if err := cmp.Or(e.storage.ready(ctx), e.runner.Ready(ctx)); err != nil {
		return errors.New(e.runner.Cause(err))
	}
	return nil
}

// now returns the time on the store's clock.
func (e *Engine) now() time.Time { return e.storage.now() }
