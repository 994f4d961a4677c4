package subscriber

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/wake"
)

// renewals is how often a lease is extended in its own length, which leaves time to try again.
const renewals = 3

// A lease keeps one delivery held. Its context ends when the delivery is lost.
type lease struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	lost   atomic.Bool
	acking atomic.Bool // a renewal that finds the message gone has then met our own delete

	renewal *time.Timer
	renewed chan struct{}
	unwatch func() bool
}

func (j *job) hold(roundTrip time.Duration) {
	j.ctx, j.cancel = context.WithCancelCause(j.d.working)
	if j.Lost != nil {
		j.unwatch = context.AfterFunc(j.Lost, j.lose)
	}
	if j.Lease > 0 {
		ends := time.Now().Add(j.Lease)
		j.renewed = make(chan struct{})
		j.renewal = time.AfterFunc(j.Lease/renewals, func() { j.renew(ends, roundTrip) })
	}
}

func (j *job) renew(ends time.Time, roundTrip time.Duration) {
	defer close(j.renewed)
	requests := j.d.requests
	for left := time.Until(ends); left > 0; left = time.Until(ends) {
		requests.pacer.take(true)
		timeout := min(max(left/2, time.Second, 2*roundTrip), left, callTimeout)
		err := requests.call(j.ctx, "extend", timeout, func(ctx context.Context) error {
			lease, err := j.Extend(ctx)
			if err == nil {
				ends = time.Now().Add(lease)
			}
			return err
		})
		if errors.Is(err, ErrLeaseLost) {
			break
		}
		pause := time.Until(ends) / renewals
		if err != nil {
			pause = min(pause/2, time.Second)
		}
		if !wake.Sleep(j.ctx, max(pause, min(50*time.Millisecond, time.Until(ends)))) {
			return
		}
	}
	j.lose()
}

func (j *job) lose() {
	if j.lost.Swap(true) || j.acking.Load() || j.ctx.Err() != nil {
		return
	}
	j.log.Warn("lease lost")
	j.d.rt.metrics.lostLeases.Add(j.ctx, 1)
	j.cancel(ErrLeaseLost)
}

// letGo stops renewing.
func (j *job) letGo() {
	j.cancel(nil)
	if j.unwatch != nil {
		j.unwatch()
	}
	if j.renewal != nil && !j.renewal.Stop() {
		<-j.renewed
	}
}

// ack deletes the message, and holds it until that has worked.
func (j *job) ack(ctx context.Context) error {
	defer j.letGo()
	j.acking.Store(true)
	err := j.d.requests.persist(ctx, "ack", j.Ack)
	if err != nil {
		j.lost.Store(true)
		j.log.WarnContext(ctx, "cannot delete a finished message; it will be delivered again", "error", err)
	}
	return err
}

// release tries once: if that fails, the end of the lease or of the connection does the same.
func (j *job) release(ctx context.Context, after time.Duration) {
	j.letGo()
	if j.lost.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := j.Release(ctx, after); err != nil {
		j.log.WarnContext(ctx, "cannot release a message", "error", err)
	}
}
