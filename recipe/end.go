package recipe

import (
	"context"
	"errors"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/runner"
)

func (w *worker) die(reason subscriber.Reason, cause error) {
	r := w.run
	r.Reason, r.Cause, r.ExitCode, r.Unknown = reason, w.rt.Cause(cause), 0, time.Time{}
	if exit, ok := errors.AsType[*subscriber.ExitError](cause); ok {
		r.ExitCode = exit.Code
	}
	deadLetters := w.rt.DeadLetters.Queue
	r.Publish = deadLetters.Name() != ""
	w.finish(Dead)
}

func (w *worker) finish(state State) {
	r := w.run
	if !w.release(r.end(state)) {
		return
	}
	if r.Reply != nil || r.Publish {
		w.telling.Store(true)
	}
	if r.Updated = time.Now(); state == Dead {
		w.rt.DeadLetters.Note(w.ctx, r.letter())
	} else {
		w.nudge(r.ParentID, r.Parent)
	}
	w.ended(w.ctx, r)
}

func (r *run) letter() subscriber.DeadLetter {
	return subscriber.DeadLetter{
		ID: r.id(), MessageID: r.id(), Reason: r.Reason, Cause: r.Cause, Handler: r.Name,
		Message: subscriber.Message{Body: r.message(), Headers: map[string]string{
			"run-id": r.id(), correlationHeader: r.Correlation, "recipe": r.Name, "step": r.at(),
		}},
	}
}

// conclude does the one thing that an ended run is due for, and keeps it due until that has worked.
func (w *worker) conclude() {
	r := w.run
	// A worker of another program on this store has other queues.
	responses, deadLetters := w.rt.Responses, w.rt.DeadLetters.Queue
	unfit := r.Queue == replyLane && r.Reply.Queue != responses.Name() ||
		r.Queue == deadLane && (deadLetters.Name() == "" || w.recipe == nil)
	if unfit && w.leaveToOthers() {
		return
	}
	// While a queue is down, runs take turns at trying it.
	ctx, cancel := context.WithTimeout(w.ctx, storeTimeout)
	defer cancel()
	var err error
	switch {
	case r.Queue == deadLane:
		err = w.rt.DeadLetters.Publish(ctx, r.letter())
		r.Publish = err != nil
	case r.Queue != replyLane:
		err = errors.Join(w.cancelChildren(w.ctx, r), w.dropPages(w.ctx, r), w.wakeParent(w.ctx, r.ParentID, r.Parent))
	case unfit:
		w.log.Error("giving up on a response, since no worker has had its queue", "queue", r.Reply.Queue, "for", grace)
		r.Reply = nil
	default:
		if _, err = w.rt.Respond(ctx, runner.Reply{Handler: r.Name, ID: r.id(), Request: r.Reply.Headers, Result: subscriber.Message{Body: r.message()}, Failure: r.failure()}); err == nil {
			r.Reply = nil
		}
	}
	if err != nil {
		w.postpone(err)
		return
	}
	r.Attempts, r.Unknown = r.Attempts-1, time.Time{}
	w.release(r.rest())
}
