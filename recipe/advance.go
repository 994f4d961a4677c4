package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/store"
)

// grace is how long a run waits for a worker that knows its recipe and step.
const grace = 24 * time.Hour

// advance does whatever the claimed run is due for. It is the flowchart.
func (w *worker) advance() {
	r := w.run
	newer := ""
	if w.recipe != nil && !r.state().Ended() {
		newer = r.replan(w.recipe, w.born)
	}
	switch {
	case r.state().Ended():
		w.conclude()
	case newer != "":
		w.unknown(fmt.Sprintf("step %q of recipe %q", newer, r.Name))
	case r.Fanout != nil:
		w.fanOut()
	default:
		for inPlace := true; inPlace; {
			inPlace = w.step()
		}
	}
}

// step makes an attempt, and reports whether the next step is to run in place.
func (w *worker) step() bool {
	r, spec := w.run, w.run.spec(w.recipe)
	if spec == nil {
		w.unknown(fmt.Sprintf("step %q of recipe %q", r.step(), r.Name))
		return false
	}
	r.Unknown = time.Time{}
	var invalid error
	if r.Cursor == 0 && r.Handler == "" {
		invalid = w.recipe.validate(r)
	}
	switch {
	case invalid != nil:
		w.die(subscriber.ReasonRejected, invalid)
		return false
	case r.Queue != lanePrefix+spec.queue: // a deploy has moved the step
		r.Queue = lanePrefix + spec.queue
		w.giveBack(0)
		return false
	case !spec.retry.Allows(r.Attempts):
		r.Attempts--
		w.die(subscriber.ReasonExhausted, fmt.Errorf("its worker died or lost the lease during attempt %d", r.Attempts))
		return false
	case !w.holds():
		w.giveBack(0)
		return false
	}

	defer w.dropLarge()
	out, err := w.attempt(spec)
	switch {
	case err == nil && out.fanout != nil:
		w.freeze(spec, out)
	case err == nil:
		r.passStep()
		return w.proceed()
	case errors.Is(err, errAborted):
		w.giveBack(0)
	case errors.Is(err, subscriber.ErrUnrecoverable) && w.recipe.unrecoverable != nil && r.Handler == "":
		r.Failure, r.Handler = w.rt.Cause(err), w.recipe.unrecoverable.name
		return w.proceed()
	case errors.Is(err, subscriber.ErrRejected), errors.Is(err, subscriber.ErrUnrecoverable):
		w.die(subscriber.ReasonRejected, err)
	case !spec.retry.Allows(r.Attempts + 1):
		w.die(subscriber.ReasonExhausted, err)
	default:
		r.Cause = w.rt.Cause(err)
		w.release(spec.retry.Delay(r.Attempts, err))
	}
	return false
}

// attempt calls a step, and on success appends its data.
func (w *worker) attempt(spec *StepSpec) (output, error) {
	r := w.run
	a := &attempt{run: r, admit: w.admit, request: &subscriber.Request{ID: r.id(), Queue: spec.queue, Attempt: r.Attempts, Log: w.log.With("step", spec.name)}}
	ctx, end := w.startStep(w.ctx, r, spec)
	start := time.Now()
	err := w.rt.Call(ctx, runner.Attempt{Name: spec.name, Timeout: spec.timeout, Log: a.request.Log}, func(ctx context.Context) error { return spec.call(ctx, a) })
	if err != nil && w.ctx.Err() != nil {
		err = context.Cause(w.ctx)
	}
	if err = cmp.Or(err, a.output.err); err == nil {
		err = w.accept(a.output)
	}

	line := historyLine{Step: spec.name, Attempt: r.Attempts, Start: start.UnixMicro(), Took: time.Since(start)}
	if err != nil {
		line.Error = cmp.Or(w.rt.Cause(err), "failed")
		a.request.Log.WarnContext(ctx, "step failed", "attempt", r.Attempts, "error", line.Error)
	}
	r.remember(line)
	end(line)
	return a.output, err
}

func (w *worker) accept(out output) error {
	if f := out.fanout; f != nil && w.recipes[f.target()] == nil {
		return subscriber.Reject(fmt.Errorf("unknown trigger key %q: want sequence.NAME or sub-sequence.NAME for a known recipe", f.Key))
	}
	return w.run.appendData(out.data)
}

// proceed checkpoints a run that has moved on, and reports whether its next step is to run in place.
func (w *worker) proceed() bool {
	r := w.run
	r.Cause, r.Attempts, r.State = "", 0, string(Running)
	if r.step() == "" {
		w.finish(Done)
		return false
	}
	queue := controlLane // where any worker will look at a step that this one does not know
	if next := r.spec(w.recipe); next != nil {
		queue = lanePrefix + next.queue
	}
	if queue == r.Queue && queue != controlLane && !w.lane.claim.Limited() && w.stopping.Err() == nil {
		r.Attempts = 1
		return w.checkpoint()
	}
	r.Queue = queue
	w.release(0)
	return false
}

// giveBack releases a run without using the attempt that its claim counted.
func (w *worker) giveBack(after time.Duration) {
	w.run.Attempts--
	w.release(after)
}

// unknown leaves a run for a worker that knows what it needs, until the grace period is over.
func (w *worker) unknown(what string) {
	r := w.run
	if r.Unknown.IsZero() {
		w.log.Warn("leaving the run for a worker that knows " + what)
	}
	if r.Cause = "waiting for a worker that knows " + what; !w.leaveToOthers() {
		w.die(subscriber.ReasonUnmatched, fmt.Errorf("for %v no worker has known %s", grace, what))
	}
}

// leaveToOthers gives the run back, or reports false if the grace period is over.
func (w *worker) leaveToOthers() bool {
	r := w.run
	if r.Unknown.IsZero() || r.Updated.Sub(r.Unknown) >= grace && w.recipe == nil && w.othersGetOn() {
		r.Unknown = r.Updated
	}
	waited := r.Updated.Sub(r.Unknown)
	if waited >= grace {
		return false
	}
	if w.lane.foreign {
		w.lane.leftAt.Store(time.Now().UnixNano())
	}
	w.giveBack(min(max(waited/10, 250*time.Millisecond), time.Minute))
	return true
}

// othersGetOn reports whether runs of the recipe still end, so that this one may only be in a long queue.
func (w *worker) othersGetOn() bool {
	latest, err := w.list(w.ctx, store.Filter{Kind: kindRun, State: string(Done), Name: w.run.Name, Limit: 1})
	return err != nil || len(latest) > 0 && w.run.Updated.Sub(latest[0].Updated) < grace
}

// postpone is for failures that are not the run's own, which never make it dead.
func (w *worker) postpone(err error) {
	w.log.Warn("the run will be taken up again", "error", err)
	w.giveBack(storeRetry.MaxBackoff)
}
