// Package timeout gives an attempt a time limit that leaves out its waits to begin.
package timeout

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

type key struct{}

// A limit is the time limit of one attempt.
type limit struct {
	parent   context.Context // ends for every reason but the limit
	cause    error
	first    time.Time                 // the deadline before any wait
	deadline atomic.Pointer[time.Time] // moves with each wait
}

// With is [context.WithTimeoutCause], for work that may call [Exclude].
func With(parent context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	c := &lazyContext{limit: limit{parent: parent, cause: cause, first: time.Now().Add(d)}}
	c.limit.deadline.Store(&c.limit.first)
	return c, c.end
}

// Expired reports whether the work under a context from [With] has used up its time.
func Expired(ctx context.Context) bool {
	l, ok := ctx.Value(key{}).(*limit)
	return ok && errors.Is(context.Cause(ctx), l.cause) && !time.Now().Before(*l.deadline.Load())
}

// Exclude calls wait with the clock stopped, and returns the context for the rest of the
// work, whose deadline is later by as long as wait took. Both contexts end with ctx for any
// reason but the time limit. Without a limit from [With], they are ctx.
func Exclude(ctx context.Context, wait func(context.Context)) (context.Context, context.CancelFunc) {
	l, ok := ctx.Value(key{}).(*limit)
	if !ok {
		wait(ctx)
		return ctx, func() {}
	}
	unlimited, end := context.WithCancelCause(context.WithoutCancel(ctx))
	leaveParent := context.AfterFunc(l.parent, func() { end(context.Cause(l.parent)) })
	leaveCaller := context.AfterFunc(ctx, func() {
		if cause := context.Cause(ctx); !errors.Is(cause, l.cause) {
			end(cause)
		}
	})

	left := time.Until(*l.deadline.Load())
	wait(unlimited)
	deadline := time.Now().Add(left)
	l.deadline.Store(&deadline)

	rest, cancel := context.WithDeadlineCause(unlimited, deadline, l.cause)
	return rest, func() {
		leaveParent()
		leaveCaller()
		cancel()
		end(nil)
	}
}
