package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"syscall"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/telemetry"
	"github.com/subscriber/subscriber/internal/timeout"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/queue"
)

// DefaultTimeout limits an attempt that has no timeout of its own.
const DefaultTimeout = 30 * time.Second

// An Attempt describes one call of a handler or a step.
type Attempt struct {
	Name    string
	Timeout time.Duration // 0 for DefaultTimeout
	Log     *slog.Logger  // gets a panic's stack
	// Taking, if not nil, is the context that ends when a shutdown begins.
	Taking context.Context
}

// Call runs work in a span and with a timeout. A panic comes back as an error.
// A failure that is our doing has [outcome.ErrAborted] or [outcome.ErrShortage] in its chain.
func (r *Runner) Call(ctx context.Context, a Attempt, work func(context.Context) error) error {
	err := r.callInSpan(ctx, a, work)
	if err == nil || errors.Is(err, outcome.ErrNoResponse) {
		return err
	}
	if cause := context.Cause(ctx); errors.Is(cause, outcome.ErrAborted) || errors.Is(cause, queue.ErrLeaseLost) {
		return outcome.Abort(cause)
	}
	// The signal that stops us can reach a command too: from a service manager,
	// or from a terminal in the instant before the command has its own group.
	if a.Taking != nil && outcome.Interrupted(err) && !wake.Sleep(a.Taking, 100*time.Millisecond) {
		return outcome.ErrAborted
	}
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) { // a Go function shares our descriptors
		err = outcome.Shortage(err)
	}
	if errors.Is(err, outcome.ErrShortage) {
		r.noteShortage(ctx, err)
	}
	return err
}

// noteShortage makes a shortage show in Ready, and logs it unless it is known.
func (r *Runner) noteShortage(ctx context.Context, err error) {
	if r.shortage.Report(err) {
		r.Log.WarnContext(ctx, "short of resources; work waits and uses no attempt", "error", err)
	}
}

func (r *Runner) callInSpan(ctx context.Context, a Attempt, work func(context.Context) error) (err error) {
	var span trace.Span = noop.Span{}
	if r.Telemetry.Tracing() {
		ctx, span = r.Telemetry.Tracer.Start(ctx, telemetry.Prefix+"execute")
	}
	if span.IsRecording() {
		span.SetAttributes(attribute.String("handler", a.Name))
		recording := span
		ctx = context.WithValue(ctx, describeKey{}, func(program string) {
			recording.SetAttributes(attribute.String("command", r.Telemetry.Masker.Text(program)))
		})
	}
	limit := cmp.Or(a.Timeout, DefaultTimeout)
	ctx, cancel := timeout.With(ctx, limit, outcome.TimedOut(limit))
	defer func() {
		if p := recover(); p != nil {
			a.Log.ErrorContext(ctx, "handler panicked", "panic", fmt.Sprint(p), "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", p)
		}
		if err != nil && !errors.Is(err, outcome.ErrTimedOut) && timeout.Expired(ctx) {
			err = fmt.Errorf("%w: %w", outcome.TimedOut(limit), err)
		}
		cancel()
		r.Telemetry.EndSpan(span, err)
	}()
	return work(ctx)
}

type describeKey struct{}

// DescribeCommand names a program on the span of the Call that ctx comes from, however its handler is wrapped.
func DescribeCommand(ctx context.Context, program string) {
	if describe, ok := ctx.Value(describeKey{}).(func(string)); ok {
		describe(program)
	}
}
