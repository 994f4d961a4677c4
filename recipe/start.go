package recipe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/splice"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/store"
)

var (
	// ErrInvalid is returned when a run's input or ID, or a signal's value, cannot be used.
	ErrInvalid = errors.New("invalid")
	// ErrConflict is returned when an ID belongs to another recipe's run, or a run's state rules the call out.
	ErrConflict = flow.ErrRefused
)

// A StartOption configures one run.
type StartOption func(*startSettings)

type startSettings struct {
	id          string
	correlation string
	origin      string
	delay       time.Duration
	reply       *flow.Reply
	tx          store.Tx
}

func applyStartOptions(opts []StartOption) (s startSettings) {
	for _, opt := range opts {
		opt(&s)
	}
	return s
}

// WithID names the run. A second start with the same ID is the same run, for 14 days after it ends.
func WithID(id string) StartOption { return func(s *startSettings) { s.id = id } }

// WithCorrelationID sets the ID that the run and its children log and pass on. The default is a new UUID.
func WithCorrelationID(id string) StartOption { return func(s *startSettings) { s.correlation = id } }

// After delays the first step.
func After(d time.Duration) StartOption { return func(s *startSettings) { s.delay = d } }

// InTx makes a start or a signal part of the program's own transaction on the
// engine's store, so that it happens only if that commits.
func InTx(tx store.Tx) StartOption { return func(s *startSettings) { s.tx = tx } }

// Started describes the run that a start has made or found.
type Started struct {
	ID            string
	CorrelationID string
	Existed       bool // an earlier start had this ID, and this one has changed nothing

	run *flow.Run // if it existed
}

// Start creates a run and returns its ID once it is in the store. The input
// must encode as a JSON object; a [json.RawMessage] or []byte is JSON text, and
// nil is {}. An unknown name is [subscriber.ErrNotFound]. See also [Flow.Start].
func (e *Engine) Start(ctx context.Context, recipe string, input any, opts ...StartOption) (string, error) {
	started, err := e.startWith(ctx, recipe, input, opts)
	return started.ID, err
}

func (e *Engine) startWith(ctx context.Context, recipe string, input any, opts []StartOption) (Started, error) {
	message, err := jsonText(input)
	if err != nil {
		return Started{}, fmt.Errorf("%w input: %w", ErrInvalid, err)
	}
	started, err := e.start(ctx, recipe, message, applyStartOptions(opts))
	started.run = nil
	return started, err
}

// jsonText encodes a value, unless it is JSON text or nil.
func jsonText(value any) ([]byte, error) {
	switch text := value.(type) {
	case nil:
		return nil, nil
	case []byte:
		return text, nil
	case json.RawMessage:
		return text, nil
	}
	return splice.Marshal(value)
}

func (e *Engine) start(ctx context.Context, name string, message []byte, s startSettings) (_ Started, err error) {
	recipe, seed, err := e.seedOf(name, message, s)
	if err != nil {
		return Started{}, err
	}
	span := e.startRunSpan(ctx, name, &seed)
	defer func() { e.runner.Telemetry.EndSpan(span, err) }()

	fresh := e.newRun(ctx, recipe, seed, min(max(s.delay, 0), store.MaxDelay))
	run := &fresh.run
	if s.id == "" {
		e.results.expect(run.ID)
	}
	records := e.recordsOf(s)
	err = e.withAlarm(ctx, fresh.effects.After, func() error { return e.create(ctx, records, fresh) })
	if err == nil {
		return Started{ID: run.ID, CorrelationID: run.Correlation}, nil
	}
	if !errors.Is(err, store.ErrConflict) {
		return Started{}, err
	}
	existing, err := loadFrom(ctx, records, run.ID)
	if errors.Is(err, subscriber.ErrNotFound) { // a transaction's snapshot may be older than the run
		existing, err = e.storage.load(ctx, run.ID)
	}
	if err != nil {
		return Started{}, fmt.Errorf("read the run that has this ID: %s", err.Error()) // not ErrNotFound, which means the recipe
	}
	if existing.Recipe != name {
		return Started{}, fmt.Errorf("%w: run %q exists, of recipe %q", ErrConflict, existing.ID, existing.Recipe)
	}
	return Started{ID: existing.ID, CorrelationID: existing.Correlation, Existed: true, run: &existing}, nil
}

func (e *Engine) recordsOf(s startSettings) store.Records {
	if s.tx != nil {
		return s.tx
	}
	return e.storage
}

func (e *Engine) find(name string) (*preparedRecipe, error) {
	if err := e.usable(); err != nil {
		return nil, err
	}
	if e.recipes[name] == nil {
		return nil, fmt.Errorf("recipe %.100q: %w%s", name, subscriber.ErrNotFound, text.Suggest(name, e.Recipes()))
	}
	return e.recipes[name], nil
}

// seedOf checks a start.
func (e *Engine) seedOf(name string, message []byte, s startSettings) (*preparedRecipe, flow.Seed, error) {
	recipe, err := e.find(name)
	if err != nil {
		return nil, flow.Seed{}, err
	}
	fresh := uuid.Must(uuid.NewV7()).String()
	seed := flow.Seed{ID: cmp.Or(s.id, fresh), Reply: s.reply, Head: flow.Head{Correlation: cmp.Or(s.correlation, fresh), Origin: s.origin}}
	if !printable(seed.ID, flow.MaxID) || !printable(seed.Head.Correlation, flow.MaxID) {
		return nil, seed, fmt.Errorf("%w run or correlation ID: want up to %d bytes of text without control characters", ErrInvalid, flow.MaxID)
	}
	seed.Input, seed.Data, err = parseInput(message)
	return recipe, seed, err
}

func parseInput(message []byte) (input, data []byte, err error) {
	message, err = splice.Compact(message)
	if err != nil {
		return nil, nil, fmt.Errorf("%w input: it is not JSON: %w", ErrInvalid, err)
	}
	if message == nil {
		message = []byte("{}")
	}
	input, data, err = splitMessage(message)
	if err != nil {
		return nil, nil, fmt.Errorf("%w input: %w", ErrInvalid, err)
	}
	return input, data, nil
}
