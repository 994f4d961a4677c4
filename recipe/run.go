package recipe

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	clone "github.com/huandu/go-clone"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/splice"
	"github.com/subscriber/subscriber/internal/telemetry"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/store"
)

// A Run is what a Go step sees of its run. It is valid until the step returns,
// and Append is not safe for concurrent use.
type Run[In any] struct {
	Input In

	ID, CorrelationID string
	Recipe, Step      string
	Attempt           int          // from 1
	Failure           string       // in an undo or the unrecoverable handler, the error that led there
	Log               *slog.Logger // carries the IDs and names

	attempt *attempt
}

// AnyRun is a [*Run] with any type of input.
type AnyRun interface{ state() *flow.Run }

func (r *Run[In]) state() *flow.Run { return r.attempt.run }

// An attempt is one call of a step.
type attempt struct {
	worker *worker
	run    *flow.Run
	log    *slog.Logger
	output output
	tx     store.OwnedTx // of a Transact

	// A step's goroutines may log after it has returned, when run is no longer this attempt's.
	names   stepNames
	lazyLog telemetry.LazyLog
}

type stepNames struct {
	recipe, runID, correlation string
	place                      flow.Place
}

func namesOf(run *flow.Run) stepNames {
	return stepNames{run.Recipe, run.ID, run.Correlation, run.Place()}
}

func (n *stepNames) LogAttrs() []slog.Attr {
	return []slog.Attr{
		slog.String("recipe", n.recipe), slog.String("runId", n.runID),
		slog.String("correlationId", n.correlation), slog.String("step", n.place.Label()),
	}
}

func (w *worker) newAttempt(run *flow.Run) *attempt {
	a := &attempt{worker: w, run: run, names: namesOf(run)}
	a.log = a.lazyLog.For(w.engine.runner.Log, &a.names)
	return a
}

func runFor[In any](a *attempt) (*Run[In], error) {
	run := &Run[In]{
		ID: a.run.ID, CorrelationID: a.run.Correlation, Recipe: a.run.Recipe, Step: a.run.Step,
		Attempt: a.run.Attempts, Failure: a.run.Failure, Log: a.log, attempt: a,
	}
	if err := decodeInput(a, &run.Input); err != nil {
		return nil, subscriber.Reject(fmt.Errorf("the input does not fit the step: %w", err))
	}
	return run, nil
}

// decodeInput parses a large input only once for all the steps that a worker
// calls in a row. Each gets a deep copy, so none sees what another changed.
func decodeInput[In any](a *attempt, into *In) error {
	const worthKeeping = 256
	if len(a.run.Input) < worthKeeping {
		return json.Unmarshal(a.run.Input, into)
	}
	decoded, ok := a.worker.input.(*In)
	if !ok {
		decoded = new(In)
		if err := json.Unmarshal(a.run.Input, decoded); err != nil {
			return err
		}
		a.worker.input = decoded
	}
	*into = *clone.Clone(decoded).(*In)
	return nil
}

// Now returns the time on the store's clock, which tests and trials move ahead.
func (r *Run[In]) Now() time.Time { return r.attempt.worker.engine.now() }

// IdempotencyKey is the same on every attempt at this step or undo of this run, and differs for any other.
func (r *Run[In]) IdempotencyKey() string { return idempotencyKey(r.ID, r.attempt.run.Label()) }

// UndoKey is, in an undo, the IdempotencyKey of the step that it undoes.
func (r *Run[In]) UndoKey() string { return idempotencyKey(r.ID, r.Step) }

func idempotencyKey(runID, label string) string { return text.Digest(runID, label) }

// Append adds v to the run's data if the step succeeds. A list is spread, and
// nil adds nothing. If v cannot be encoded as JSON, the run is rejected.
func (r *Run[In]) Append(v any) { r.attempt.output.addValue(v) }

// Data returns what earlier steps have appended.
func (r *Run[In]) Data() (entries []json.RawMessage) {
	for entry := range splice.Elements(r.attempt.run.Data()) {
		entries = append(entries, entry)
	}
	return entries
}

// Find decodes the first entry of Data whose "type" is entryType, and reports
// whether there is one. Its error, for an entry that does not fit, rejects the run.
func (r *Run[In]) Find(entryType string, into any) (bool, error) {
	for entry := range splice.Elements(r.attempt.run.Data()) {
		// The key may have any letter case, since a Go struct without tags writes "Type".
		var typed struct{ Type string }
		if json.Unmarshal(entry, &typed) != nil || typed.Type != entryType {
			continue
		}
		if err := json.Unmarshal(entry, into); err != nil {
			return false, subscriber.Reject(fmt.Errorf("the data of type %q does not fit: %w", entryType, err))
		}
		return true, nil
	}
	return false, nil
}

// FindOrReject is like Find, and its error also rejects the run if there is no such entry.
func (r *Run[In]) FindOrReject(entryType string, into any) error {
	found, err := r.Find(entryType, into)
	if err == nil && !found {
		return subscriber.Reject(fmt.Errorf("no earlier step returned data of type %q", entryType))
	}
	return err
}
