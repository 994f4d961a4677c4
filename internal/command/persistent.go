package command

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/attempt"
	"github.com/subscriber/subscriber/internal/proc"
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/queue"
)

// errRetired means that a worker exited after its previous message, without reading this one.
var errRetired = errors.New("the persistent command had ended")

// A failureCount counts the workers that have failed in a row.
type failureCount struct{ n atomic.Int64 }

// pause keeps a program that cannot run from being started in a tight loop.
func (f *failureCount) pause() time.Duration {
	if n := int(f.n.Load()); n > 1 {
		return retry.Calls.Delay(n - 1)
	}
	return 0
}

// askWorker passes a message to the place's worker, or to a new one. It keeps the place for a healthy worker, and else leaves it.
func (c *Command) askWorker(ctx context.Context, place *proc.Place, in *attempt.Input) (queue.Message, error) {
	w, _ := place.Tenant.(*worker)
	if w != nil && w.hasEnded() {
		in.Log.WarnContext(ctx, "replacing a persistent command that exited while idle")
		w.stop(0)
		w = nil
	}
	if w == nil {
		var err error
		w, err = c.startWorker(ctx, place, in)
		if err != nil {
			place.Leave()
			return queue.Message{}, err
		}
	}

	result, err := w.ask(ctx, in)
	err = asShortage(place, err)
	if w.stopped {
		if err != nil && !errors.Is(err, errRetired) {
			c.failures.n.Add(1)
		}
		place.Leave()
	} else {
		c.failures.n.Store(0)
		place.Keep(w)
	}
	if err == nil && in.Output == attempt.Logged {
		output := c.transcript(ctx, in, "stdout")
		_, _ = output.Write(result.Body)
		output.End()
		return queue.Message{}, nil
	}
	return result, err
}
