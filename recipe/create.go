package recipe

import (
	"context"
	"errors"
	"time"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

// newRun returns a run that is ready to be created. If the recipe refuses its
// input, a worker finds that out again and makes it dead.
func (e *Engine) newRun(ctx context.Context, recipe *preparedRecipe, seed flow.Seed, delay time.Duration) (p proposal) {
	run := flow.New(recipe.flow, seed)
	if checked, err := recipe.recipe.accept(ctx, &run); err == nil {
		run.Accept(checked)
	}
	env := e.env(run.Recipe)
	run.Created, run.Changed = env.Now, env.Now
	p.apply(&run, flow.Started{Delay: delay}, env)
	return p
}

// create stores a new run, and waits a while for a transaction that has its ID or key.
func (e *Engine) create(ctx context.Context, records store.Records, fresh proposal) error {
	for try := 1; ; try++ {
		err := e.createAll(ctx, records, fresh)[0]
		if !waitIfBusy(ctx, err, try) {
			return err
		}
	}
}

// createAll stores new runs and returns the result for each. Those for which a
// worker here has room are created as held, which saves their claims, and begin at once.
func (e *Engine) createAll(ctx context.Context, records store.Records, runs ...proposal) []error {
	s := e.main.Load()
	began := time.Now()
	writes := make([]store.Write, len(runs))
	workers := make([]*worker, len(runs))
	for i, p := range runs {
		run := &p.run
		if s != nil && records == e.storage {
			workers[i] = s.reserveWorker(&p)
		}
		if w := workers[i]; w != nil {
			run = &w.run
			run.Lease(e.storage.claimer.NewHolder())
			p.effects.After = e.Lease
		}
		writes[i] = run.Encode(p.effects, nil)
	}
	results := records.Write(ctx, writes...)
	for i, err := range results {
		switch {
		case workers[i] != nil:
			s.startHeld(workers[i], began, err)
		case s != nil && err == nil:
			s.expectDueIn(writes[i].After)
		}
	}
	return results
}

// reserveWorker returns a worker with a slot for a new run, or nil if the run must be claimed.
func (s *scheduler) reserveWorker(fresh *proposal) *worker {
	slots := s.engine.queues[fresh.run.Queue]
	if slots == nil || fresh.effects.After != 0 || fresh.run.StoreKey != "" || !s.tryBegin() {
		return nil
	}
	if !slots.takeUnclaimed() {
		s.finish(nil)
		return nil
	}
	return s.newWorker(&fresh.run, slots)
}

// startHeld works on a run whose creation has had this result, or frees its slot.
func (s *scheduler) startHeld(w *worker, began time.Time, result error) {
	switch {
	case result == nil:
		w.keepLease(began) // before a Wait can look for it
		go func() {
			defer s.finish(w.slots)
			w.work()
		}()
	case health.Answered(result) || errors.Is(result, store.ErrBusy):
		s.finish(w.slots)
	default:
		go func() {
			defer s.finish(w.slots)
			if s.wasCreated(w.run.ID, w.run.Holder) {
				w.keepLease(began)
				w.work()
			}
		}()
	}
}

// wasCreated finds out what became of a held run whose starter gave up. If
// nobody worked on it, the end of its lease would use up an attempt.
func (s *scheduler) wasCreated(id, holder string) bool {
	ctx := s.stages.Taking
	// The commit may still be under way, for as long as a store lets one last.
	for try, answeredFor := 1, time.Duration(0); answeredFor < storeTimeout; try++ {
		records, err := s.engine.storage.peek(ctx, flow.IDPrefix+id)
		if err == nil && records[0].Version > 0 {
			return records[0].Holder == holder
		}
		pause := health.StoreBackoff.Delay(try)
		if err == nil {
			answeredFor += pause
		}
		if !wake.Sleep(ctx, pause) {
			break
		}
	}
	return false
}
