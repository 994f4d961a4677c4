package subscriber

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/mask"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/store"
)

const (
	defaultTimeout = 30 * time.Second
	maxCause       = 4096
)

// A Runtime runs handlers, responds and publishes dead letters as a
// [Subscriber] does. It is for other kinds of worker, such as package recipe;
// most programs never need one.
type Runtime struct {
	Log    *slog.Logger
	Tracer trace.Tracer
	Meter  metric.Meter

	settings settings
	masker   mask.Masker
	metrics  instruments

	responses, deadLetters *link           // nil if there is no such queue
	writer                 *storeio.Writer // nil if there is no store
	storeHealth            health.Monitor
}

// NewRuntime applies the options.
func NewRuntime(opts ...Option) *Runtime {
	s := settings{rates: map[Queue]Rate{}}
	for _, opt := range opts {
		opt(&s)
	}
	rt := &Runtime{settings: s, masker: mask.New(s.secrets...)}
	rt.Log = rt.masker.Logger(cmp.Or(s.log, slog.Default()))
	rt.Tracer = cmp.Or(s.tracers, otel.GetTracerProvider()).Tracer(scope)
	rt.Meter = cmp.Or(s.meters, otel.GetMeterProvider()).Meter(scope)
	rt.metrics = newInstruments(rt.Meter)
	rt.responses, rt.deadLetters = rt.link("response", s.responses), rt.link("dead_letter", s.deadLetters)
	if s.store != nil {
		rt.writer = storeio.NewWriter(s.store)
	}
	return rt
}

// Queues describes the response and dead-letter queues. One that is absent has no Name.
func (rt *Runtime) Queues() (responses, deadLetters QueueInfo) {
	return cmp.Or(rt.responses, new(link)).info, cmp.Or(rt.deadLetters, new(link)).info
}

// Cause returns the text of an error as it may be stored and shown: masked, and about 4 KB at most.
func (rt *Runtime) Cause(err error) string {
	return text.Shorten(rt.masker.Text(err.Error()), maxCause)
}

// Call makes one attempt, in a span and with a timeout (30s if it is 0). A panic comes back as an error.
func (rt *Runtime) Call(ctx context.Context, name string, h Handler, req *Request, timeout time.Duration) (result Message, err error) {
	ctx, span := rt.Tracer.Start(ctx, prefix+"execute")
	if span.IsRecording() {
		span.SetAttributes(attribute.String("handler", name))
	}
	timeout = cmp.Or(timeout, defaultTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, timedOut(timeout))
	defer func() {
		if p := recover(); p != nil {
			req.Log.ErrorContext(ctx, "handler panicked", "panic", fmt.Sprint(p), "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", p)
		}
		if cause := context.Cause(ctx); err != nil && errors.Is(cause, errTimedOut) && !errors.Is(err, errTimedOut) {
			err = fmt.Errorf("%w: %w", cause, err)
		}
		cancel()
		rt.endSpan(span, err)
	}()
	if span.IsRecording() {
		ctx = context.WithValue(ctx, describeKey{}, func(program string) {
			span.SetAttributes(attribute.String("command", rt.masker.Text(program)))
		})
	}
	return h.Handle(ctx, req)
}

// describeKey lets an Exec name its command on the span, however it is wrapped.
type describeKey struct{}

type timedOut time.Duration

func (t timedOut) Error() string { return "timed out after " + time.Duration(t).String() }
func (t timedOut) Unwrap() error { return errTimedOut }

// Check fails if the response or dead-letter queue refuses its credentials. One
// that is slow or out of reach passes, since outages are outlasted.
func (rt *Runtime) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	var wg sync.WaitGroup
	var errs [2]error
	for i, l := range []*link{rt.responses, rt.deadLetters} {
		if l != nil {
			wg.Go(func() { errs[i] = l.check(ctx) })
		}
	}
	wg.Wait()
	return errors.Join(errs[:]...)
}

// Ready returns an error if sending responses or dead letters has failed for 15 s.
func (rt *Runtime) Ready() error { return errors.Join(rt.responses.ready(), rt.deadLetters.ready()) }

// ShutdownTimeout returns how long a drain may take, given the longest timeout of any work.
func (rt *Runtime) ShutdownTimeout(longest time.Duration) time.Duration {
	return cmp.Or(rt.settings.shutdownTimeout, max(5*time.Minute, min(longest, store.MaxDelay)+defaultTimeout))
}
