package timeout_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/timeout"
	"github.com/subscriber/subscriber/internal/wake"
)

var errLate = errors.New("late")

func TestWaitingUsesNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ctx, cancel := timeout.With(t.Context(), 3*time.Second, errLate)
		defer cancel()
		time.Sleep(time.Second)
		rest, cancel := timeout.Exclude(ctx, func(ctx context.Context) { wake.Sleep(ctx, time.Minute) })
		defer cancel()
		expect.Equal(t, "expired after the wait", timeout.Expired(ctx), false)
		<-rest.Done()
		expect.Is(t, context.Cause(rest), errLate)
		expect.Equal(t, "time in all", time.Since(start), 63*time.Second)
		expect.Equal(t, "expired at the end", timeout.Expired(ctx), true)
	})
}

func TestWaitingEndsForOtherReasons(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errOther := errors.New("other")
		waitOut := func(ctx context.Context) {
			rest, cancel := timeout.Exclude(ctx, func(ctx context.Context) { <-ctx.Done() })
			defer cancel()
			expect.Is(t, context.Cause(rest), errOther)
		}

		outer, cancel := context.WithTimeoutCause(t.Context(), time.Minute, errOther)
		defer cancel()
		ctx, cancel := timeout.With(outer, time.Second, errLate)
		defer cancel()
		waitOut(ctx)

		ctx, cancel = timeout.With(t.Context(), time.Minute, errLate)
		defer cancel()
		inner, cancel := context.WithTimeoutCause(ctx, time.Second, errOther)
		defer cancel()
		waitOut(inner)
	})
}
