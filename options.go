package subscriber

import (
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/store"
)

// An Option configures a [Subscriber], a [Client] or a recipe engine. Each
// ignores those that it has no use for, so one list can serve all three. None
// of them closes the queues and the store that it is given.
type Option func(*options)

type options = runner.Options[Middleware]

// WithRequestQueue gives a [Subscriber] one more queue to receive from. The request queues must have different names.
func WithRequestQueue(q Queue) Option {
	return func(o *options) { o.Settings.Requests = append(o.Settings.Requests, q) }
}

// WithResponseQueue names the queue that responses go to.
func WithResponseQueue(q Queue) Option { return func(o *options) { o.Settings.Responses = q } }

// WithStore names the store that keeps dead letters, attempt counts, backlogs and pauses.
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

// WithPollingInterval sets the time between receives from a polled queue that has
// been empty for a while: for these queues, or else for all. The default is 1s.
func WithPollingInterval(d time.Duration, queues ...Queue) Option {
	return func(o *options) {
		o.Settings.Polling = append(o.Settings.Polling, runner.Polling{Queues: queues, Interval: d})
	}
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
type HandlerOption func(*handler)

// From takes only the messages of the request queue with this name. By default a handler takes those of all.
func From(queue string) HandlerOption { return func(h *handler) { h.from = queue } }

// Respond sends a response for each message: the handler's result, or its
// failure. Without Respond or [Retries], a failed message is delivered again.
func Respond() HandlerOption { return func(h *handler) { h.respond = true } }

// MaxConcurrency lets up to n messages run at once in this process, from all
// request queues together. With the default, 1, they run and are answered in queue order.
func MaxConcurrency(n int) HandlerOption { return func(h *handler) { h.limit = n } }

// Blocking runs messages one at a time, and receives nothing from a message's queue while it runs.
func Blocking() HandlerOption { return func(h *handler) { h.blocking = true } }

// Backlog moves the handler's messages to the store, in queue order, and runs them
// from there, so that it holds up no other handler while it is busy. The store then has
// the only copy. On a queue that is in the store, every handler but a blocking one works so.
func Backlog() HandlerOption { return func(h *handler) { h.backlog = true } }

// Key runs messages that have the same key one at a time and in queue order,
// through retries and restarts and across processes. It implies [Backlog].
//
// keyOf must be quick. "" is no key, and an error rejects the message. Of the
// processes that share the store, one at a time receives from a queue that has keys, and all run its messages.
func Key(keyOf func(Message) (string, error)) HandlerOption {
	return func(h *handler) {
		h.key = keyOf
		h.backlog = true
	}
}

// Timeout limits each attempt. The default is 30s.
func Timeout(d time.Duration) HandlerOption { return func(h *handler) { h.timeout = d } }

// Retries tries a failed message again, and after the last attempt makes it a
// dead letter. Attempts are counted in the store, which it requires.
func Retries(policy Retry) HandlerOption {
	return func(h *handler) { h.retry = new(retry.Policy(policy)) }
}

// RateLimit caps how often the handler starts, in this process.
func RateLimit(limit Rate) HandlerOption { return func(h *handler) { h.rate = limit } }

// LogMessage logs text as each message starts, with these top-level fields of its JSON body.
func LogMessage(text string, bodyFields ...string) HandlerOption {
	return func(h *handler) {
		h.logMessage = text
		h.logFields = bodyFields
	}
}

// LogHeaders logs these headers as each message starts, in the line of [LogMessage] if there is one.
func LogHeaders(names ...string) HandlerOption { return func(h *handler) { h.logHeaders = names } }
