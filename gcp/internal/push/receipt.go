package push

import (
	"context"
	"errors"
	"time"
)

type verdict struct {
	ack   bool
	after time.Duration
}

// A Receipt settles a delivery by answering its push.
type Receipt struct {
	job      *Job // set before a receiver gets the delivery
	verdicts chan verdict
	settled  chan struct{}
	lost     context.Context
	lose     context.CancelCauseFunc
}

func newReceipt() *Receipt {
	r := &Receipt{verdicts: make(chan verdict), settled: make(chan struct{})}
	r.lost, r.lose = context.WithCancelCause(context.Background())
	return r
}

// Err is not nil if the request ended before the delivery was settled.
func (r *Receipt) Err() error { return context.Cause(r.lost) }

// Ack returns once the push has been answered with success.
// If its request has ended, a redelivery to this process is acked instead.
func (r *Receipt) Ack(ctx context.Context) error {
	err := r.settle(ctx, verdict{ack: true})
	if r.Err() != nil {
		r.job.remember()
	}
	return err
}

// Release has the push refused after this long, or when its request ends.
func (r *Receipt) Release(ctx context.Context, after time.Duration) error {
	return r.settle(ctx, verdict{after: after})
}

// Extend fails: a push has no lease.
func (r *Receipt) Extend(context.Context) (time.Duration, error) { return 0, errors.ErrUnsupported }

func (r *Receipt) settle(ctx context.Context, v verdict) error {
	for {
		select {
		case r.verdicts <- v: // taken only once
		case <-r.settled:
			return nil
		case <-r.lost.Done():
			return r.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
