package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/store"
)

var (
	// ErrInvalid is returned when a run's input or ID cannot be used.
	ErrInvalid = errors.New("invalid")
	// ErrConflict is returned when an ID belongs to another recipe's run, or a run's state rules the call out.
	ErrConflict = errors.New("conflict")
	// ErrDead is returned by Wait when the run is dead.
	ErrDead = errors.New("the run is dead")
	// ErrCancelled is returned by Wait when the run was cancelled, and is the cause with which its step's context ends.
	ErrCancelled = errors.New("the run was cancelled")
)

// A StartOption configures one run.
type StartOption func(*start)

type start struct {
	id, correlation, origin string
	delay                   time.Duration
	reply                   *reply
}

// WithID names the run. A second start with the same ID is the same run, for 14 days after it ends.
func WithID(id string) StartOption { return func(s *start) { s.id = id } }

// WithCorrelationID sets the ID that the run and its children log and pass on. The default is a new UUID.
func WithCorrelationID(id string) StartOption { return func(s *start) { s.correlation = id } }

// After delays the first step.
func After(d time.Duration) StartOption { return func(s *start) { s.delay = d } }

// Start creates a run and returns its ID once it is in the store. The input
// must encode as a JSON object; a [json.RawMessage] or []byte is JSON text, and
// nil is {}. An unknown name is [subscriber.ErrNotFound].
func (e *Engine) Start(ctx context.Context, recipe string, input any, opts ...StartOption) (string, error) {
	var s start
	for _, opt := range opts {
		opt(&s)
	}
	message, isText := input.([]byte)
	if !isText && input != nil {
		var err error
		if message, err = marshal(input); err != nil {
			return "", fmt.Errorf("%w input: %w", ErrInvalid, err)
		}
	}
	r, err := e.start(ctx, recipe, message, s)
	return r.id, err
}

// started describes the run that a start made or found.
type started struct {
	id, correlation string
	existing        *run
}

func (e *Engine) start(ctx context.Context, name string, message []byte, s start) (_ started, err error) {
	r, err := e.newRun(name, message, s)
	if err != nil {
		return started{}, err
	}
	end := e.startRun(ctx, r)
	defer func() { end(err) }()
	made := started{id: r.id(), correlation: r.Correlation}
	delay := min(max(s.delay, 0), store.MaxDelay)
	if err = e.withAlarm(ctx, delay, func() error { return e.create(ctx, r, delay) }); err == nil {
		return made, nil
	} else if !errors.Is(err, store.ErrConflict) {
		return started{}, err
	}
	if r, err = e.load(ctx, made.id); err != nil {
		return started{}, fmt.Errorf("read the run that has this ID: %s", err.Error()) // not ErrNotFound, which means the recipe
	}
	if r.Name != name {
		return started{}, fmt.Errorf("%w: run %q exists, of recipe %q", ErrConflict, r.id(), r.Name)
	}
	return started{r.id(), r.Correlation, r}, nil
}

func (e *Engine) newRun(name string, message []byte, s start) (*run, error) {
	if err := e.prepare(); err != nil {
		return nil, err
	}
	recipe := e.recipes[name]
	if recipe == nil {
		return nil, fmt.Errorf("recipe %.100q: %w%s", name, subscriber.ErrNotFound, text.Suggest(name, e.Recipes()))
	}
	fresh := uuid.Must(uuid.NewV7()).String()
	id, correlation := cmp.Or(s.id, fresh), cmp.Or(s.correlation, fresh)
	if !printable(id, maxID) || !printable(correlation, maxID) {
		return nil, fmt.Errorf("%w run or correlation ID: want up to %d bytes of text without control characters", ErrInvalid, maxID)
	}
	message, err := compact(message)
	if err != nil {
		return nil, fmt.Errorf("%w input: it is not JSON: %w", ErrInvalid, err)
	}
	if message == nil {
		message = []byte("{}")
	}
	input, data, err := splitMessage(message)
	if err != nil {
		return nil, fmt.Errorf("%w input: %w", ErrInvalid, err)
	}
	r := e.runOf(id, recipe, input, slices.Clip(data))
	r.Correlation, r.Origin, r.Reply = correlation, s.origin, s.reply
	return r, nil
}

// create stores a new run. If a worker here has room, it is created as claimed, which saves a commit.
func (e *Engine) create(ctx context.Context, r *run, delay time.Duration) error {
	var slot *lane
	s := e.main.Load()
	if s != nil && delay == 0 {
		slot = s.occupy(r.Queue)
	}
	if slot == nil {
		defer e.ring()
		return e.write(ctx, r.write(store.Put, delay))
	}
	r.Leased, r.Attempts, r.Created = true, 1, time.Now()
	// A caller that gave up half way would leave the run leased to nobody.
	if err := e.write(s.writing, r.write(store.Put, e.Lease)); err != nil {
		s.vacate(slot)
		return err
	}
	r.Version, r.Updated = 1, r.Created
	s.work(r, slot, r.Created)
	return nil
}

// Wait returns when a run has ended, in this process or another. Unless it is
// done, the status comes with [ErrDead] or [ErrCancelled]. A run that waits for
// a dead child has not ended.
func (e *Engine) Wait(ctx context.Context, id string) (Status, error) {
	key, ended := runPrefix+id, make(chan *run, 1)
	e.mu.Lock()
	e.waiters[key] = append(e.waiters[key], ended)
	e.mu.Unlock()
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.waiters[key] = slices.DeleteFunc(e.waiters[key], func(c chan *run) bool { return c == ended }); len(e.waiters[key]) == 0 {
			delete(e.waiters, key)
		}
	}()

	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 250*time.Millisecond) {
		var err error
		if !e.atStep(key) {
			var r *run
			if r, err = e.load(ctx, id); err == nil && r.state().Ended() {
				return r.status(), r.failure()
			}
			if errors.Is(err, subscriber.ErrNotFound) || errors.Is(err, store.ErrRefused) {
				return Status{}, err
			}
		}
		select {
		case r := <-ended:
			return r.status(), r.failure()
		case <-ctx.Done():
			return Status{}, errors.Join(ctx.Err(), err)
		case <-time.After(pause):
		}
	}
}

// atStep reports whether a worker here has the run, and so will tell of its end.
func (e *Engine) atStep(key string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.held[key] != nil
}

// ended tells this process of a run that has just ended, and must not change any more.
func (e *Engine) ended(ctx context.Context, r *run) {
	e.countEnd(ctx, r)
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, waiter := range e.waiters[r.ID] {
		waiter <- r
	}
	delete(e.waiters, r.ID)
	delete(e.held, r.ID)
}
