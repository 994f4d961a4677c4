package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/subscriber/subscriber/internal/deadletter"
	"github.com/subscriber/subscriber/internal/wake"
)

// expiryMargin allows for a poll and its round trip before a message that is back on its queue is received.
const expiryMargin = 2 * time.Second

// expiresWithin reports whether the queue may drop the message before it could come again after this long.
func (j *job) expiresWithin(d time.Duration) bool {
	expires := j.delivery.Expires
	return !expires.IsZero() && time.Until(expires)-expiryMargin <= d
}

// watchExpiry makes a dead letter of a message that still waits for a slot when
// it is about to expire. After that, our memory would have the only copy.
func (d *dispatcher) watchExpiry(j *job) {
	if j.delivery.Expires.IsZero() {
		return
	}
	wait := max(time.Until(j.delivery.Expires)-expiryMargin, expiryMargin/2)
	j.expiry = time.AfterFunc(wait, func() {
		d.event(func() {
			if d.withdraw(j) {
				j.dropLoad()
				d.returnJobs([]*job{j})
			}
		})
	})
}

// withdraw takes a job from where it waits for a slot, and reports false if it does not.
func (d *dispatcher) withdraw(j *job) bool {
	if i := slices.Index(j.source.gate, j); i >= 0 {
		j.source.gate = slices.Delete(j.source.gate, i, i+1)
		return true
	}
	return slices.ContainsFunc(d.crowded, func(l *lane) bool {
		return l.remove(func(_ int, waiting *job) bool { return waiting == j }) != nil
	})
}

// keepExpired makes the message a dead letter, and reports whether that worked.
// It waits out an outage of the store, since the queue will soon have no copy.
func (j *job) keepExpired(ctx context.Context, last verdict) bool {
	cause := errors.New("the message expires on its queue before its next attempt")
	if last.err != nil {
		cause = fmt.Errorf("%w; the last one ended with: %w", cause, last.err)
	}
	v := verdict{err: cause, dead: ReasonExpired, respond: j.handler.respond}
	for {
		publish, err := j.answerInOrder(ctx, v)
		if err == nil && publish != nil {
			err = publish()
		}
		if err == nil {
			return true
		}
		if errors.Is(err, deadletter.ErrNowhere) || errors.Is(err, ErrTooLarge) || !wake.Sleep(ctx, time.Second) {
			j.log().ErrorContext(ctx, "the message is about to expire on its queue", "error", err)
			return false
		}
	}
}
