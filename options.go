package subscriber

import (
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/store"
)

// An Option configures a [Subscriber], a [Client] or a recipe engine. Each
// ignores those that it has no use for, so one list can serve all three. None
// of them closes the queues and the store that it is given.
type Option func(*options)

type options = runner.Options[Middleware]

// WithResponseQueue names the queue that responses go to.
func WithResponseQueue(q Queue) Option { return func(o *options) { o.Settings.Responses = q } }

// WithStore names the store that keeps dead letters and attempt counts.
func WithStore(st store.Store) Option { return func(o *options) { o.Settings.Store = st } }

// WithDeadLetterQueue also publishes every dead letter to q. With neither this
// nor a store, a message that cannot be handled stays on its queue.
func WithDeadLetterQueue(q Queue) Option { return func(o *options) { o.Settings.DeadLetters = q } }

// WithDiscard deletes messages that cannot be handled, without keeping a copy.
func WithDiscard() Option { return func(o *options) { o.Settings.Discard = true } }

// WithCallRate caps the calls to a queue, of all kinds together. A subscriber,
// an engine and clients that are given the same queue and rate share the cap.
func WithCallRate(q Queue, r Rate) Option {
	return func(o *options) {
		o.Settings.Caps = append(o.Settings.Caps, queueclient.Cap{Queue: q, PerSecond: float64(r)})
	}
}

// WithPollingInterval sets the time between receives from a polled queue that
// has been empty for a while. The default is 1s.
func WithPollingInterval(d time.Duration) Option {
	return func(o *options) { o.Settings.PollingInterval = d }
}

// WithShutdownTimeout limits how long running work may take to drain. The
// default is 5m, or long enough for the longest timeout of a handler or step.
func WithShutdownTimeout(d time.Duration) Option {
	return func(o *options) { o.Settings.ShutdownTimeout = d }
}

// WithMiddleware wraps every handler of a Subscriber, and every step of an engine.
// The first is the outermost.
func WithMiddleware(m ...Middleware) Option {
	return func(o *options) { o.Middleware = append(o.Middleware, m...) }
}

// WithLogger replaces [slog.Default].
func WithLogger(l *slog.Logger) Option { return func(o *options) { o.Settings.Telemetry.Log = l } }

// WithTracerProvider replaces OpenTelemetry's global provider.
func WithTracerProvider(p trace.TracerProvider) Option {
	return func(o *options) { o.Settings.Telemetry.Tracers = p }
}

// WithMeterProvider replaces OpenTelemetry's global provider.
func WithMeterProvider(p metric.MeterProvider) Option {
	return func(o *options) { o.Settings.Telemetry.Meters = p }
}

// WithSecrets masks these values in logs, spans, error responses and the causes of dead letters.
func WithSecrets(values ...string) Option {
	return func(o *options) { o.Settings.Telemetry.Secrets = append(o.Settings.Telemetry.Secrets, values...) }
}

// A HandlerOption configures one handler.
type HandlerOption func(*route)

// Respond sends a response for each message: the handler's result, or its
// failure. Without Respond or [Retries], a failed message is delivered again.
func Respond() HandlerOption { return func(r *route) { r.respond = true } }

// MaxConcurrency lets up to n messages run at once. With the default, 1, they
// run and are answered in queue order.
func MaxConcurrency(n int) HandlerOption { return func(r *route) { r.limit = n } }

// Blocking runs messages one at a time, and receives nothing meanwhile.
func Blocking() HandlerOption { return func(r *route) { r.blocking = true } }

// Timeout limits each attempt. The default is 30s.
func Timeout(d time.Duration) HandlerOption { return func(r *route) { r.timeout = d } }

// Retries tries a failed message again, and after the last attempt makes it a
// dead letter. Attempts are counted in the store, which it requires.
func Retries(policy Retry) HandlerOption { return func(r *route) { r.retry = &policy } }

// RateLimit caps how often the handler starts, in this process.
func RateLimit(limit Rate) HandlerOption { return func(r *route) { r.rate = limit } }

// LogMessage logs text as each message starts, with these top-level fields of its JSON body.
func LogMessage(text string, bodyFields ...string) HandlerOption {
	return func(r *route) { r.logMessage, r.logFields = text, bodyFields }
}
