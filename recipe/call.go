package recipe

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/proc"
	"github.com/subscriber/subscriber/internal/runner"
)

// maxOutput has room for the messages of a large fan-out.
const maxOutput = 128 << 20

var errDeadline = errors.New("the run passed its deadline")

// call makes an attempt at a step, an undo or the unrecoverable handler, and commits its result.
func (w *worker) call(run *flow.Run) flow.Task {
	c := w.recipe.callAt(run.Place())
	w.mu.Lock()
	ctx := w.calls
	w.mu.Unlock()
	if ctx.Err() != nil {
		return w.commit(flow.Postponed{}, nil)
	}
	stop, err := w.engine.checkAncestors(ctx, run, run.AtUndoableStep())
	if err != nil {
		return w.postpone(run, err)
	}
	if stop != nil {
		return w.commit(*stop, nil)
	}

	a := w.newAttempt(run)
	if c.spec.begin != nil {
		tx, err := c.spec.begin(ctx, a)
		if err != nil {
			return w.postpone(run, fmt.Errorf("cannot begin the step's transaction: %w", err))
		}
		a.tx = tx
		defer func() { _ = tx.Rollback(w.scheduler.stages.Settling) }() // it does nothing after a commit
	}
	defer w.dropLargeOutput()
	returned := w.attempt(ctx, c, a)
	if returned.Fanout != nil {
		if err := w.storePages(run, returned.Fanout, a.output.pages); err != nil {
			return w.postpone(run, err)
		}
	}
	if returned.Err != nil && a.tx != nil {
		_ = a.tx.Rollback(w.scheduler.stages.Settling) // before the retry can begin
		a.tx = nil
	}
	return w.commit(returned, a.tx)
}

// attempt calls the step in a span and with its timeout, and says how that went.
func (w *worker) attempt(ctx context.Context, c *call, a *attempt) flow.Returned {
	e := w.engine
	if !a.run.Deadline.IsZero() && a.run.Phase == flow.Forward {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, a.run.Deadline.Sub(e.now()), errDeadline)
		defer cancel()
	}
	ctx, span := e.startStepSpan(ctx, a.run)
	began := time.Now()
	start := e.now()
	settings := runner.Attempt{Name: c.label, Timeout: c.spec.timeout, Log: a.log, Taking: w.scheduler.stages.Taking}
	err := e.runner.Call(ctx, settings, func(ctx context.Context) error { return w.invoke(ctx, c, a) })
	if err == nil {
		err = w.checkOutput(a)
	}

	returned := flow.Returned{Start: start, Took: time.Since(began), Err: err}
	switch cause := context.Cause(ctx); {
	case err == nil:
		returned.Output = a.output.data
		returned.Result = a.output.result
		returned.Fanout = a.output.fanout
	case errors.Is(cause, ErrCancelled):
		returned.Err = outcome.Abort(cause)
	case errors.Is(cause, errDeadline):
		returned.Err = subscriber.Unrecoverable(cause)
	}
	if returned.Err != nil {
		returned.Cause = cmp.Or(e.runner.Cause(returned.Err), "failed")
	}
	e.noteAttempt(ctx, c, a, &returned, began.Add(returned.Took))
	e.runner.Telemetry.EndSpan(span, returned.Err)
	return returned
}

func (w *worker) invoke(ctx context.Context, c *call, a *attempt) error {
	if injectFailure := w.engine.injectFailure; injectFailure != nil {
		if err := injectFailure(c.label); err != nil {
			return err
		}
	}
	if c.handler == nil {
		return c.spec.function(ctx, a)
	}
	run := a.run
	request := &subscriber.Request{ID: run.ID, Queue: c.queue, Attempt: run.Attempts, Log: a.log, MaxOutput: maxOutput, Env: map[string]string{
		"SIMPLEMQ_RUN_ID": run.ID, "SIMPLEMQ_CORRELATION_ID": run.Correlation, "SIMPLEMQ_RECIPE": run.Recipe,
		"SIMPLEMQ_STEP": run.Step, "SIMPLEMQ_IDEMPOTENCY_KEY": idempotencyKey(run.ID, run.Label()),
	}}
	request.Body = run.Message()
	if run.Phase == flow.Undoing {
		request.Env["SIMPLEMQ_UNDO_KEY"] = idempotencyKey(run.ID, run.Step)
	}
	ctx = proc.WithOutputCheck(context.WithValue(ctx, attemptKey{}, a), w.screenOutput)
	result, err := c.handler.Handle(ctx, request)
	if err == nil {
		a.output.addPrinted(result.Body)
	}
	return err
}

// checkOutput rejects what a run cannot take.
func (w *worker) checkOutput(a *attempt) error {
	out := &a.output
	if out.passOn {
		if err := out.addMessage(a.run.Message()); err != nil {
			out.fail(err)
		}
	}
	if f := out.fanout; f != nil {
		// b0rker writes "trigger.sequence.NAME".
		plain := strings.TrimPrefix(f.Key, flow.TriggerPrefix)
		if w.engine.recipes[f.Key] == nil && (&flow.Fanout{Key: plain}).Target() != "" {
			f.Key = plain
		}
		if w.engine.recipes[f.Target()] == nil {
			out.fail(fmt.Errorf("unknown trigger key %q: want sequence.NAME or sub-sequence.NAME for a known recipe", f.Key))
		}
	}
	if err := a.run.Fits(out.data); err != nil {
		out.fail(err)
	}
	return out.err
}

// screenOutput keeps a command's output out of memory if it can only be too
// large. It lets in one large fan-out at a time, until its pages are stored.
func (w *worker) screenOutput(printed io.Reader) error {
	const roomy = 4 * MaxMessage // for white space
	size, triggers := scanFor(printed, triggerType, roomy)
	switch {
	case size <= roomy || w.hasLargeOutput:
		return nil
	case !triggers:
		return subscriber.Reject(flow.CheckSize(size))
	}
	ctx := w.lease.Context()
	select {
	case w.engine.largeOutput <- struct{}{}:
		w.hasLargeOutput = true
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// scanFor reads to the end, or until it has found the word and passed a size.
func scanFor(r io.Reader, word string, enough int) (size int, found bool) {
	buf := make([]byte, 1<<20)
	for size <= enough || !found {
		copy(buf, buf[len(buf)-len(word):]) // the word may straddle two reads
		n, err := io.ReadFull(r, buf[len(word):])
		size += n
		found = found || bytes.Contains(buf[:len(word)+n], []byte(word))
		if err != nil {
			break
		}
	}
	return size, found
}

func (w *worker) dropLargeOutput() {
	if w.hasLargeOutput {
		w.hasLargeOutput = false
		w.engine.largeOutput.Unlock()
	}
}
