package recipe

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/subscriber/subscriber/internal/deadletter"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/lease"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/internal/telemetry"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/queue"
)

// A worker holds one run. It does the task that the state machine asks for and
// commits the result, until the run is released.
type worker struct {
	engine    *Engine
	scheduler *scheduler
	recipe    *preparedRecipe // nil if the engine does not know it
	slots     *slots
	holder    string
	lease     lease.Lease

	// These belong to the goroutine that works.
	commits        int
	input          any     // the run's input as a Go step has last decoded it
	hasLargeOutput bool    // it holds the engine's lock of that name
	wakeUp         *wakeUp // the wake-up of its parent that it has taken on for its siblings too

	// mu keeps commits and renewals apart, and guards the rest.
	mu wake.Lock
	// Only a commit changes run, so the goroutine that works reads it without the lock.
	run       flow.Run
	newer     *flow.Run       // what others have made of it since that commit, or nil
	calls     context.Context // for steps; it ends with the lease, and when the run is cancelled
	interrupt context.CancelCauseFunc
}

func (s *scheduler) newWorker(run *flow.Run, slots *slots) *worker {
	return &worker{engine: s.engine, scheduler: s, recipe: s.engine.recipes[run.Recipe], slots: slots, run: *run, mu: wake.NewLock()}
}

// keepLease begins to renew the run's lease, which began after claimed.
func (w *worker) keepLease(claimed time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.engine
	run := &w.run
	w.holder = run.Holder
	ctx := context.WithValue(telemetry.Extract(w.scheduler.stages.Working, run.Trace), correlationKey{}, run.Correlation)
	w.lease.Start(ctx, lease.Terms{Length: max(e.Lease-time.Since(claimed), 1), Renewals: renewals, Renew: w.renew})
	w.calls, w.interrupt = context.WithCancelCause(w.lease.Context())
	e.local.hold(run.ID, w)
}

func (w *worker) work() {
	run := &w.run
	for task := w.commit(flow.Claimed{}, nil); task != flow.NoTask; {
		task = w.do(task)
	}
	w.lease.Stop()
	if w.slots.visiting && run.Queue != w.slots.ask.Queue {
		w.slots.movedOn.Store(true)
	}
	w.engine.local.release(run.ID, w)
	if w.wakeUp != nil { // the run is lost to this worker, but its siblings still rely on this wake-up
		_ = w.wakeParent(run)
	}
}

// do does a task and commits its result.
func (w *worker) do(task flow.Task) flow.Task {
	run := &w.run
	// A process that was frozen must not go on with what another may have taken over.
	if !w.lease.Held() || w.lease.Context().Err() != nil {
		return w.commit(flow.Postponed{}, nil)
	}
	if task == flow.MakeCall {
		return w.call(run)
	}
	event, err := w.perform(w.lease.Context(), task, run)
	if err != nil {
		return w.postpone(run, err)
	}
	return w.commit(event, nil)
}

func (w *worker) perform(ctx context.Context, task flow.Task, run *flow.Run) (flow.Event, error) {
	switch task {
	case flow.CheckInput:
		return w.checkInput(ctx, run)
	case flow.ConsiderStep:
		return w.consider(ctx, run)
	case flow.SpawnPage:
		return w.spawn(ctx, run)
	case flow.DropPages:
		return flow.PagesDropped{}, w.engine.dropPages(ctx, run.ID)
	case flow.StopChildren:
		return w.engine.stopChildren(ctx, run, nil)
	case flow.JoinChildren:
		return w.countChildren(ctx, run)
	case flow.WakeParent:
		return flow.ParentTold{}, w.wakeParent(run)
	case flow.SendResponse:
		return flow.Answered{}, w.respond(ctx, run)
	case flow.PublishDead:
		return flow.Published{}, w.publish(ctx, run)
	}
	return nil, fmt.Errorf("unknown task %d", task)
}

// postpone is for failures that are not the run's own, which never make it dead.
func (w *worker) postpone(run *flow.Run, err error) flow.Task {
	w.logger(run).Warn("the run will be taken up again", "error", w.engine.runner.Cause(err))
	return w.commit(flow.Postponed{After: health.StoreBackoff.MaxBackoff}, nil)
}

func (w *worker) logger(run *flow.Run) *slog.Logger {
	names := namesOf(run)
	return slog.New(w.engine.runner.Log.Handler().WithAttrs(names.LogAttrs()))
}

func (w *worker) checkInput(ctx context.Context, run *flow.Run) (flow.Event, error) {
	checked, err := w.recipe.recipe.accept(ctx, run)
	if err != nil {
		return flow.Checked{Cause: w.engine.runner.Cause(err)}, context.Cause(ctx)
	}
	return checked, nil
}

// consider computes a step's condition and the end of its sleep.
func (w *worker) consider(ctx context.Context, run *flow.Run) (event flow.Event, _ error) {
	i, _ := w.recipe.flow.Index(run.Step)
	spec := w.recipe.recipe.steps[i]
	defer func() {
		if p := recover(); p != nil {
			event = flow.Considered{Cause: w.engine.runner.Cause(fmt.Errorf("panic: %v", p))}
		}
	}()
	a := w.newAttempt(run)
	holds := true
	var until time.Time
	var err error
	if spec.when != nil {
		holds, err = spec.when(ctx, a)
	}
	if spec.until != nil && holds && err == nil {
		until, err = spec.until(ctx, a)
	}
	if err != nil {
		return flow.Considered{Cause: w.engine.runner.Cause(err)}, context.Cause(ctx)
	}
	return flow.Considered{Skip: !holds, Until: until}, nil
}

func (w *worker) respond(ctx context.Context, run *flow.Run) error {
	// While a queue is down, runs take turns at trying it.
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	_, err := w.engine.runner.Respond(ctx, runner.Reply{
		Handler: run.Recipe, ID: run.ID, Request: run.Reply.Headers, Result: queue.Message{Body: run.Message()}, Failure: failureOf(run),
	})
	return err
}

func (w *worker) publish(ctx context.Context, run *flow.Run) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	letter := letterOf(run)
	letter.Body = run.Message()
	return w.engine.runner.DeadLetters.Publish(ctx, letter)
}

// letterOf returns a dead run as a dead letter without its body.
func letterOf(run *flow.Run) deadletter.Letter {
	return deadletter.Letter{
		ID: run.ID, MessageID: run.ID, Reason: deadletter.Reason(run.Reason), Cause: run.Cause, Handler: run.Recipe,
		Message: queue.Message{Headers: map[string]string{"run-id": run.ID, correlationHeader: run.Correlation, "recipe": run.Recipe, "step": run.Step}},
	}
}
