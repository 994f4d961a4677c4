//go:build unix

package faultrun

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/recipe"
)

const (
	fanStep, resumeStep, payStep, closeStep = "items", "resume", "pay", "close"
	packStep                                = "pack"
	reserveStep, chargeStep, shipStep       = "reserve", "charge", "ship"
	tickRecipe                              = "tick"

	// A booking waits for this signal before shipStep.
	signalName        = "paid"
	patienceForSignal = 400 * time.Millisecond

	joinEntry, signalEntry = "sub-sequence.item.processed", "signal." + signalName
)

var (
	orderSteps   = []string{"open", fanStep, resumeStep, payStep, closeStep}
	itemSteps    = []string{"pick", packStep}
	tickSteps    = []string{"wake", "report"}
	bookingSteps = []string{reserveStep, chargeStep, shipStep}
	// bookingCalls has the steps and the undos in the order in which they may come.
	bookingCalls = []string{reserveStep, chargeStep, shipStep, undoOf(shipStep), undoOf(chargeStep), undoOf(reserveStep)}
)

func undoOf(step string) string { return "undo " + step }

// isFateful reports whether a job's work and fate come at this step, or "" for its handler.
func isFateful(step string) bool {
	return step == "" || step == payStep || step == packStep || step == shipStep || step == undoOf(chargeStep)
}

func patient(spec *recipe.StepSpec) *recipe.StepSpec { return spec.Retry(persistent).Timeout(timeout) }

func (w *worker) steps(names ...string) (specs []*recipe.StepSpec) {
	for _, name := range names {
		spec := recipe.Step(name, w.step)
		switch name {
		case fanStep:
			item := recipe.New("item", w.steps(itemSteps...)...)
			spec = recipe.Each(name, item, func(ctx context.Context, run *recipe.Run[job]) ([]job, error) {
				return run.Input.Items, w.step(ctx, run)
			})
		case payStep:
			spec.On(payQueue)
		}
		specs = append(specs, patient(spec))
	}
	return specs
}

func (w *worker) order() *recipe.Recipe { return recipe.New(string(order), w.steps(orderSteps...)...) }

func (w *worker) booking() *recipe.Recipe {
	undoable := func(name string) *recipe.StepSpec {
		return patient(recipe.Step(name, w.step)).Undo(w.undo(name))
	}
	reserve, charge, ship := undoable(reserveStep), undoable(chargeStep), undoable(shipStep)
	if w.setup.Defect == badFlows {
		ship = w.spoilUndos(reserve, charge)
	}
	paid := recipe.Await[int](signalName, patienceForSignal)
	return recipe.Of[job](string(booking), reserve, charge, paid, ship).Key(func(j job) string { return j.Line }).Recipe
}

// step signs the run's data with its call, which shows later which call was checkpointed.
func (w *worker) step(ctx context.Context, run *recipe.Run[job]) error {
	call := event{Key: cmp.Or(run.Input.Key, run.ID), Call: newCallID(), Run: run.ID, Step: run.Step}
	for _, data := range run.Data() {
		var e entry
		if err := json.Unmarshal(data, &e); err != nil {
			return subscriber.Reject(err)
		}
		call.Saw = append(call.Saw, e)
	}
	run.Append(entry{Type: run.Step, ID: call.Call})
	return w.call(ctx, call, run.Input, run.Attempt)
}

func (w *worker) undo(step string) *recipe.StepSpec {
	return patient(recipe.Step(step, func(ctx context.Context, run *recipe.Run[job]) error { return w.undoStep(ctx, run, step) }))
}

func (w *worker) undoStep(ctx context.Context, run *recipe.Run[job], step string) error {
	j := run.Input
	if j.Fate.dead() { // an undo that fails for good would leave the run dead, and its key taken
		j.Fate = succeeds
	}
	return w.call(ctx, event{Key: j.Key, Call: newCallID(), Run: run.ID, Step: undoOf(step)}, j, run.Attempt)
}

// newCallID tells calls apart. An attempt's number cannot, since one that the worker's own trouble ends is given back.
func newCallID() int { return 1 + rand.IntN(math.MaxInt) }

// call does a job's work at one place, between two entries in the journal.
func (w *worker) call(ctx context.Context, e event, j job, attempt int) error {
	leasedUntil := w.store.lease(cmp.Or(e.Run, e.Key))
	e.Kind = began
	e.Leased = leasedUntil()
	w.journal.note(e)

	err := j.do(ctx, e.Step, attempt)

	end := event{Kind: ended, Key: e.Key, Step: e.Step, Call: e.Call, Succeeded: err == nil, Leased: leasedUntil()}
	if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, queue.ErrLeaseLost) {
		end.CutShort = cause.Error()
	}
	w.journal.note(end)
	return err
}

var errPlanned = errors.New("a planned failure")

func (j job) do(ctx context.Context, step string, attempt int) error {
	switch {
	case j.Gate != "" && step == j.GateAt: // it ignores ctx, so that a worker that has lost its lease has a result to write
		await(timeout, func() bool {
			_, err := os.Stat(j.Gate)
			return err != nil
		})
	case isFateful(step):
		select {
		case <-time.After(j.Work):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	switch {
	case !isFateful(step):
	case j.Fate == rejected:
		return subscriber.Reject(errPlanned)
	case j.Fate == exhausted, j.Fate == flaky && attempt == 1:
		return errPlanned
	}
	return nil
}
