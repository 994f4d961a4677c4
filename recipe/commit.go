package recipe

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

// A proposal is what an event has made of the run, which the store may or may not have taken.
type proposal struct {
	run     flow.Run
	effects flow.Effects
}

func (p *proposal) apply(run *flow.Run, event flow.Event, env flow.Env) {
	p.run, p.effects, _ = flow.Apply(*run, event, env) // only commands are refused
}

// A draft is the memory for one commit. Drafts are reused, since each step needs one,
// and on the stack it would make that grow for every run.
type draft struct {
	proposal
	write [1]store.Write
	// unanswered has the proposals that may have been applied. The store may still be reading their bytes.
	unanswered []proposal
}

var drafts = sync.Pool{New: func() any { return new(draft) }}

func (d *draft) recycle() {
	if d.unanswered == nil {
		data := d.write[0].Data
		*d = draft{}
		d.write[0].Data = data
		drafts.Put(d)
	}
}

// commit applies an event and stores the result, inside tx if that is not nil.
// It returns the next task. It waits out an outage of the store,
// because the work is done and a repeated compare-and-swap cannot apply twice.
func (w *worker) commit(event flow.Event, tx store.OwnedTx) flow.Task {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.newer != nil {
		w.run = *w.newer
		w.newer = nil
	}
	ctx := w.scheduler.stages.Settling
	d := drafts.Get().(*draft)
	defer d.recycle()
	p := &d.proposal
	for {
		joined := w.propose(event, p)
		if !p.effects.Write {
			return w.adopt(p, &p.run)
		}
		w.commits++
		p.run.Stamp = w.holder + "." + strconv.Itoa(w.commits)
		lostReply, err := w.write(ctx, d, tx)
		joined.done()
		if lostReply {
			d.unanswered = append(d.unanswered, *p)
			d.write[0].Data = nil
		}
		if err == nil {
			return w.adopt(p, &p.run)
		}

		returned, isCall := event.(flow.Returned)
		switch {
		case errors.Is(err, store.ErrConflict):
		case isCall && returned.Err == nil && (tx != nil || errors.Is(err, store.ErrTooLarge)):
			event = w.checkpointFailed(ctx, returned, tx, err)
			tx = nil
			continue
		default:
			w.logger(&w.run).Error("cannot store the run; another worker will take it up", "error", err)
			return flow.NoTask
		}

		if task, again := w.resolveConflict(ctx, event, tx != nil, d.unanswered); !again {
			return task
		}
	}
}

// resolveConflict finds out who has written the run: another process, or this worker
// without hearing of it. again means that the event must be applied to the run as it is now.
func (w *worker) resolveConflict(ctx context.Context, event flow.Event, inTx bool, unanswered []proposal) (_ flow.Task, again bool) {
	stored, err := w.reload(ctx)
	if err != nil {
		return flow.NoTask, false
	}
	for _, p := range unanswered {
		if stored.Stamp == p.run.Stamp && (stored.Holder == w.holder || p.run.Holder == "") {
			return w.adopt(&p, &stored), false
		}
	}
	if stored.Holder != w.holder {
		w.reportLate(ctx, event, inTx, stored.Place(), unanswered)
		return flow.NoTask, false
	}
	w.run = stored
	return flow.NoTask, true
}

func (w *worker) env() flow.Env {
	e, run := w.engine, &w.run
	env := e.env(run.Recipe)
	env.Holder = w.holder
	env.Random = rand.Float64()
	env.Stopping = w.scheduler.stopping()
	env.Stay = !env.Stopping && w.slots.letsStay(run.Priority)
	env.Paused = e.pauses.Get(w.scheduler.stages.Settling).Has(run.Recipe)
	if run.Lacks != "" && !w.recipe.hasSteps() && env.Now.Sub(run.LackedSince) >= flow.Patience {
		env.OthersWork = e.othersFinishRuns(w.scheduler.stages.Settling, run.Recipe)
	}
	return env
}

// othersFinishRuns reports whether runs of a recipe still end, so that one of them may only be in a long queue.
func (e *Engine) othersFinishRuns(ctx context.Context, recipe string) bool {
	done := runsIn(flow.Done, "")
	done.Name = recipe
	latest, err := e.storage.first(ctx, done)
	return err != nil || latest != nil && e.now().Sub(latest.Changed) < flow.Patience
}

// propose fills in p for an event. If that ends a child, and a sibling is about to wake
// the parent, the child joins that wake-up, whose done must be called after the write.
func (w *worker) propose(event flow.Event, p *proposal) (joined *wakeUp) {
	env := w.env()
	p.apply(&w.run, event, env)
	if p.effects.Task != flow.WakeParent || !p.effects.Write || w.wakeUp != nil {
		return nil
	}
	shared, isNew := w.engine.families.join(p.run.Family, p.run.State != flow.Done)
	if isNew {
		w.wakeUp = shared
		return nil
	}
	ending := p.effects
	p.apply(&p.run, flow.ParentTold{}, env)
	if p.effects.Op != store.Put {
		p.effects.Op, p.effects.After = ending.Op, ending.After
	}
	p.effects.Write = true
	return shared
}

// write repeats a write until the store has answered it. A transaction gets one try.
// lostReply says that a try may have been applied, whatever the last one's answer is.
func (w *worker) write(ctx context.Context, d *draft, tx store.OwnedTx) (lostReply bool, err error) {
	if d.effects.GainsUndo && w.run.Family != "" {
		err := health.Outlast(ctx, func() error { return w.engine.reportUndo(ctx, &w.run) })
		if err != nil {
			return false, err
		}
	}
	d.write[0] = d.run.Encode(d.effects, d.write[0].Data)
	if tx != nil {
		err = w.writeIn(ctx, tx, d.write[0])
		return err != nil && !errors.Is(err, store.ErrConflict), err
	}
	tries := 0
	err = health.Outlast(ctx, func() error {
		tries++
		return w.engine.storage.Write(ctx, d.write[:]...)[0]
	})
	return tries > 1 || !health.Answered(err), err
}

func (w *worker) writeIn(ctx context.Context, tx store.OwnedTx, write store.Write) error {
	if w.run.State == flow.Cancelled {
		return ErrCancelled
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := tx.Write(ctx, write)[0]; err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// checkpointFailed turns a success that could not be stored into a failure.
func (w *worker) checkpointFailed(ctx context.Context, success flow.Returned, tx store.OwnedTx, err error) flow.Returned {
	err = fmt.Errorf("cannot commit the step: %w", err)
	if tx != nil {
		_ = tx.Rollback(ctx) // if that fails, its connection is closed
	}
	if errors.Is(err, store.ErrTooLarge) {
		err = subscriber.Reject(err)
	} else if _, down := w.engine.storage.peek(ctx, "probe"); down != nil || errors.Is(err, store.ErrBusy) {
		err = outcome.Shortage(err)
	}
	return flow.Returned{Start: success.Start, Took: success.Took, Err: err, Cause: w.engine.runner.Cause(err)}
}

// reload reads the run, and waits out an outage of the store.
func (w *worker) reload(ctx context.Context) (flow.Run, error) {
	var record store.Record
	err := health.Outlast(ctx, func() (err error) {
		record, err = storeio.Lookup(ctx, w.engine.storage, flow.IDPrefix+w.run.ID)
		return err
	})
	if err != nil {
		return flow.Run{}, err
	}
	return flow.Decode(record)
}

// adopt goes on from a proposal that the store has taken, and may since have added to.
func (w *worker) adopt(p *proposal, stored *flow.Run) flow.Task {
	if p.effects.Write {
		w.engine.committed(w.scheduler.stages.Settling, &w.run, &p.run)
	}
	if p.run.Answer || p.run.Publish {
		w.scheduler.published.Store(true)
	}
	if p.run.Lacks != "" && w.run.Lacks == "" {
		w.logger(&p.run).Warn("leaving the run for a worker that knows " + p.run.Lacks)
	}
	if p.run.Holder == "" {
		w.scheduler.expectDueIn(p.effects.After)
	}
	if w.calls.Err() != nil && !stored.Interrupted() {
		w.calls, w.interrupt = context.WithCancelCause(w.lease.Context()) // a cancel must not stop the undos
	}
	w.run = *stored
	w.stopIfInterrupted(stored)
	return p.effects.Task
}

// reportLate keeps a worker's own trouble from costing the run an attempt, once another has taken it over.
func (w *worker) reportLate(ctx context.Context, event flow.Event, rolledBack bool, place flow.Place, unanswered []proposal) {
	w.logger(&w.run).Warn("another worker has taken the run over")
	// A checkpoint whose reply was lost has counted an attempt at the next step, which this worker never made.
	movedByUs := slices.ContainsFunc(unanswered, func(p proposal) bool { return p.run.Place() == place })
	if place != w.run.Place() && !movedByUs {
		return
	}
	late := flow.ReturnedLate{Place: place}
	if returned, ok := event.(flow.Returned); ok && late.Place == w.run.Place() {
		switch {
		case returned.Err == nil && returned.Fanout == nil && !rolledBack:
			late.Success = &returned
		case returned.Err != nil && !errors.Is(returned.Err, outcome.ErrAborted):
			return // the attempt has failed, and counts
		}
	}
	_, _ = w.engine.commandWith(ctx, w.engine.storage, w.run.ID, late, false) // at worst the attempt counts
}
