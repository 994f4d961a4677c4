// Package runner is what a subscriber and an engine both do with a piece of
// work: call it, respond with its result, and keep it as a dead letter.
package runner

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/deadletter"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/proc"
	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/telemetry"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

// Settings are what a subscriber.Option can set, but for middleware.
type Settings struct {
	Telemetry telemetry.Settings

	Store       store.Store
	Requests    []queue.Queue // beside a subscriber's first
	Responses   queue.Queue
	DeadLetters queue.Queue
	Discard     bool
	Caps        []queueclient.Cap

	Polling         []Polling
	ShutdownTimeout time.Duration
}

// Polling is the polling interval of some queues, or of all if it names none.
type Polling struct {
	Queues   []queue.Queue
	Interval time.Duration
}

// PollingInterval returns the interval that was set last for a queue, or 0.
func (s *Settings) PollingInterval(q queue.Queue) time.Duration {
	for _, p := range slices.Backward(s.Polling) {
		if len(p.Queues) == 0 || slices.ContainsFunc(p.Queues, func(named queue.Queue) bool { return queueclient.Same(named, q) }) {
			return p.Interval
		}
	}
	return 0
}

// Options is what a subscriber.Option fills. M is subscriber.Middleware, which this package cannot import.
type Options[M any] struct {
	Settings   Settings
	Middleware []M // the first is the outermost
}

// Apply runs the options.
func Apply[M any, Option ~func(*Options[M])](opts []Option) Options[M] {
	var o Options[M]
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// A Runner is safe for concurrent use.
type Runner struct {
	Settings  Settings
	Telemetry *telemetry.Telemetry
	Log       *slog.Logger // Telemetry's

	Store       *health.Store       // nil if there is none
	Responses   *queueclient.Client // nil if there is no such queue
	DeadLetters *deadletter.Keeper

	shortage health.Shortage
}

// New returns a runner. It needs no closing.
func New(s Settings) *Runner {
	t := telemetry.New(s.Telemetry)
	r := &Runner{Settings: s, Telemetry: t, Log: t.Log, Store: health.NewStore(s.Store)}
	r.Responses = r.Client("response", s.Responses)
	r.DeadLetters = deadletter.NewKeeper(r.Store, r.Client("dead_letter", s.DeadLetters), s.Discard, t)
	return r
}

// Client returns a client for a queue, under its cap, or nil if q is nil.
func (r *Runner) Client(role string, q queue.Queue) *queueclient.Client {
	return queueclient.New(role, q, r.Settings.Caps, r.Telemetry)
}

// Cause returns the text of an error as it may be stored and shown: masked, and about 4 KB at most.
func (r *Runner) Cause(err error) string { return r.Telemetry.Cause(err) }

// Check fails if the response or dead-letter queue refuses its credentials. One
// that is slow or out of reach passes, since outages are outlasted.
func (r *Runner) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	var wg sync.WaitGroup
	var responses, deadLetters error
	wg.Go(func() { responses = r.Responses.Check(ctx) })
	wg.Go(func() { deadLetters = r.DeadLetters.Queue.Check(ctx) })
	wg.Wait()
	return errors.Join(responses, deadLetters)
}

// Ready returns an error during a shortage, and if the calls to the store, the
// response queue or the dead-letter queue have failed for 15 s. Its text is not masked.
func (r *Runner) Ready(ctx context.Context) error {
	return errors.Join(r.shortage.Err(), proc.Shortage(), r.Responses.Ready(), r.DeadLetters.Queue.Ready(), r.Store.Ready(ctx))
}
