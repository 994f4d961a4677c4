package subscriber

import (
	"context"
	"time"

	"github.com/subscriber/subscriber/internal/lease"
	"github.com/subscriber/subscriber/internal/queueclient"
)

func (j *job) hold(roundTrip time.Duration) {
	j.lease.Start(j.d.stages.Working, lease.Terms{
		Length: j.Lease, RoundTrip: roundTrip, OnLost: j.onLost,
		Renew: func(ctx context.Context) (time.Duration, error) { return j.d.requests.Extend(ctx, j.Receipt) },
	})
	if j.Lost != nil {
		j.unwatch = context.AfterFunc(j.Lost, j.lease.Lose)
	}
}

func (j *job) onLost() (cancel bool) {
	if j.acking.Load() {
		return false
	}
	j.log.Warn("lease lost")
	j.d.metrics.lostLeases.Add(j.lease.Context(), 1)
	return true
}

// letGo stops renewing.
func (j *job) letGo() {
	if j.unwatch != nil {
		j.unwatch()
	}
	j.lease.Stop()
}

// ack deletes the message, and holds it until that has worked.
func (j *job) ack(ctx context.Context) error {
	defer j.letGo()
	j.acking.Store(true)
	err := j.d.requests.Persist(ctx, "ack", j.Ack)
	if err != nil {
		j.lease.Lose()
		j.log.WarnContext(ctx, "cannot delete a finished message; it will be delivered again", "error", err)
	}
	return err
}

// release tries once: if that fails, the end of the lease or of the connection does the same.
func (j *job) release(ctx context.Context, after time.Duration) {
	j.letGo()
	if j.lease.Lost() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, queueclient.Timeout)
	defer cancel()
	if err := j.Release(ctx, after); err != nil {
		j.log.WarnContext(ctx, "cannot release a message", "error", err)
	}
}
