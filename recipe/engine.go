package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

// An Engine starts, inspects and works on the runs in a store. Set its fields,
// declare its queues and add its recipes before any other call. It is then safe
// for concurrent use. One that only starts or inspects runs need not Run.
type Engine struct {
	// Workers is how many steps of each queue run at once in this process. The default is 256.
	Workers int
	// Lease is how soon a dead worker's runs resume. The default is 15s. Engines on one store should agree on it.
	Lease time.Duration
	// Alarm, if set, is told when to have Work called.
	Alarm Alarm

	store   store.Store
	writer  *storeio.Writer
	opts    []subscriber.Option
	rt      *runner.Runner
	metrics instruments
	born    int64
	large   wake.Lock
	// A store that is locked or full can still be read.
	reads, writes health.Monitor

	recipes map[string]*Recipe
	limits  map[string]Limit
	faults  []error
	prepare func() error

	aborted context.Context
	abort   context.CancelFunc
	main    atomic.Pointer[shift] // Run's
	sweptAt atomic.Int64

	mu      sync.Mutex
	lanes   map[string]*lane
	shifts  map[*shift]struct{}
	held    map[string]*worker
	waiters map[string][]chan *run
	nudges  map[string]bool // by family; true if it must be looked at once more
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
// options it uses those for logs, telemetry, secrets, the shutdown timeout and
// the response and dead-letter queues.
func NewEngine(s store.Store, opts ...subscriber.Option) *Engine {
	e := &Engine{
		store: s, writer: storeio.NewWriter(s), opts: opts, born: time.Now().UnixMicro(), large: wake.NewLock(),
		rt:      runner.New(runner.Apply(append(slices.Clone(opts), subscriber.WithStore(s))).Settings),
		recipes: map[string]*Recipe{}, limits: map[string]Limit{defaultQueue: {}},
		lanes: map[string]*lane{}, shifts: map[*shift]struct{}{}, held: map[string]*worker{},
		waiters: map[string][]chan *run{}, nudges: map[string]bool{},
	}
	e.metrics = newInstruments(e.rt.Telemetry.Meter)
	e.aborted, e.abort = context.WithCancel(context.Background())
	e.prepare = sync.OnceValue(e.setUp)
	return e
}

// Queue declares a queue that steps can be routed to with [StepSpec.On]. Other steps are on "default".
func (e *Engine) Queue(name string, limit Limit) { e.limits[name] = limit }

// Add makes recipes and triggers known.
func (e *Engine) Add(recipes ...*Recipe) {
	for _, r := range recipes {
		if known := e.recipes[r.name]; known != nil {
			if known != r {
				e.faults = append(e.faults, fmt.Errorf("recipe %q: the name is a duplicate", r.name))
			}
			continue
		}
		e.recipes[r.name] = r
		for _, s := range r.all() {
			if s.child != nil {
				e.Add(s.child)
			}
		}
	}
}

// Recipes returns the names of the recipes and triggers, in order.
func (e *Engine) Recipes() []string { return slices.Sorted(maps.Keys(e.recipes)) }

// Validate reports every fault in the recipes and queues, without touching the
// store. Run, Work and Start do so too.
func (e *Engine) Validate() error { return e.prepare() }

func (e *Engine) setUp() error {
	e.Workers, e.Lease = cmp.Or(e.Workers, 256), cmp.Or(e.Lease, 15*time.Second)
	errs := e.faults
	if e.Workers < 0 || e.Lease < 0 {
		errs = append(errs, errors.New("the workers and the lease cannot be negative"))
	}
	for _, own := range []string{controlLane, replyLane, deadLane} {
		e.lanes[own] = &lane{slots: e.Workers}
	}
	for name, limit := range e.limits {
		if err := checkName(name); err != nil {
			errs = append(errs, fmt.Errorf("queue %q: %w", name, err))
		} else if limit.Concurrency < 0 || limit.Rate < 0 {
			errs = append(errs, fmt.Errorf("queue %q: a limit cannot be negative", name))
		}
		l := &lane{slots: max(e.Workers, limit.Concurrency), claim: store.Claim{Concurrency: limit.Concurrency}}
		if limit.Rate > 0 {
			l.claim.Interval = time.Duration(float64(time.Second) / float64(limit.Rate))
		}
		e.lanes[lanePrefix+name] = l
	}
	for _, name := range e.Recipes() {
		if err := e.recipes[name].check(func(queue string) bool { return e.lanes[lanePrefix+queue] != nil }); err != nil {
			errs = append(errs, fmt.Errorf("recipe %q: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

func (e *Engine) eachStep(visit func(*Recipe, *StepSpec)) {
	for _, name := range e.Recipes() {
		for _, s := range e.recipes[name].all() {
			visit(e.recipes[name], s)
		}
	}
}

// Check is Validate, and also looks for the commands and tries the queues' credentials, as Run does.
func (e *Engine) Check(ctx context.Context) error {
	errs := []error{e.prepare()}
	e.eachStep(func(r *Recipe, s *StepSpec) {
		if c, ok := s.handler.(subscriber.Checker); ok {
			if err := c.Check(ctx); err != nil {
				errs = append(errs, fmt.Errorf("recipe %q: step %q: %w", r.name, s.name, err))
			}
		}
	})
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return e.rt.Check(ctx)
}

// Run works on runs until ctx ends. It then lets running steps finish and be
// checkpointed, and returns nil. It fails at the start if Check does or the
// store refuses it. Later outages are logged and outlasted.
func (e *Engine) Run(ctx context.Context) error {
	if err := e.Check(ctx); err != nil {
		return err
	}
	defer e.stopCommands()
	defer e.rt.Telemetry.Observe(e.observeStates, e.metrics.runs)()
	s := e.newShift(ctx)
	e.main.Store(s)
	s.chores.Go(func() { e.store.Watch(s.stopping, s.bell.Ring) })
	err := s.runUntilStopped()
	s.drain()
	return errors.Join(err, e.setAlarm(ctx))
}

// Work works on the runs that are due until none is left or ctx ends, waits for
// their steps, and sets the Alarm for the next due time. It is for workers
// that scale to zero, and may be called concurrently.
func (e *Engine) Work(ctx context.Context) error {
	if err := e.prepare(); err != nil {
		return err
	}
	s := e.newShift(ctx)
	err := s.runUntilIdle(time.Second)
	s.drain()
	return errors.Join(err, e.setAlarm(ctx))
}

// Abort stops Run and Work without a drain, as the shutdown timeout does:
// running steps are cancelled and left for another worker, with no attempt used.
func (e *Engine) Abort() { e.abort() }

func (e *Engine) stopCommands() {
	var wg sync.WaitGroup
	e.eachStep(func(_ *Recipe, s *StepSpec) {
		if command, ok := s.handler.(*subscriber.Exec); ok {
			wg.Go(command.Stop)
		}
	})
	wg.Wait()
}

// Ready returns nil while the engine can take work. It returns the cause before
// Run (unless there is an Alarm), during a drain, and when the store or a queue has failed for 15 s.
func (e *Engine) Ready(ctx context.Context) error {
	switch s := e.main.Load(); {
	case s == nil && e.Alarm == nil:
		return errors.New("the engine has not started")
	case s != nil && s.stopping.Err() != nil:
		return errors.New("the engine is draining")
	case e.reads.Failing() || e.writes.Failing(): // nothing else may notice that the store is back
		_, _ = e.due(ctx)
		e.writes.Probe(ctx, e.writer)
	}
	if err := errors.Join(cmp.Or(e.writes.Err("the store"), e.reads.Err("the store")), e.rt.Ready(ctx)); err != nil {
		return errors.New(e.rt.Cause(err))
	}
	return nil
}
