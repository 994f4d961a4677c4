package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/internal/telemetry"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

// A Client sends messages, and makes calls that wait for their responses. It is
// safe for concurrent use, and needs no closing.
type Client struct {
	requests, responses *queueclient.Client

	mu            sync.Mutex
	calls         map[string]chan reply
	stopListening context.CancelFunc // nil while no call is waiting
	listening     wake.Lock          // held by the one goroutine that receives
	lastCall      time.Time
	called        wake.Bell
}

var errNoRequestQueue = errors.New("there is no request queue")

type reply struct {
	Message
	err error
}

// NewClient returns a client that sends to requests. Calls need [WithResponseQueue].
func NewClient(requests Queue, opts ...Option) *Client {
	r := runner.New(runner.Apply(opts).Settings)
	c := &Client{
		requests: r.Client("request", requests), responses: r.Responses,
		calls: map[string]chan reply{}, listening: wake.NewLock(), called: wake.NewBell(),
	}
	if c.requests != nil {
		c.requests.Impatient = true
	}
	return c
}

// A SendOption changes how a message is sent. Only a queue in a store can follow
// one. Any other sends nothing, and returns an error with [errors.ErrUnsupported] in its chain.
type SendOption func(*queue.SendOptions)

// Delay keeps the message from being received for this long.
func Delay(d time.Duration) SendOption { return func(o *queue.SendOptions) { o.Delay = d } }

// DedupID makes all sends with this ID within a day one message.
func DedupID(id string) SendOption { return func(o *queue.SendOptions) { o.ID = id } }

// InTx sends the message only if the program commits this transaction, which
// must be on the queue's database. Such a send is not retried.
func InTx(tx store.Tx) SendOption { return func(o *queue.SendOptions) { o.Tx = tx } }

func sendOptions(opts []SendOption) queue.SendOptions {
	var o queue.SendOptions
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// Send returns once the queue has the message. It retries through an outage
// until ctx ends, or for 30 s if ctx has no deadline, so a message may be sent twice.
func (c *Client) Send(ctx context.Context, m Message, opts ...SendOption) error {
	if c.requests == nil {
		return errNoRequestQueue
	}
	ctx, cancel := withDefaultTimeout(ctx)
	defer cancel()
	if err := c.requests.PublishWith(ctx, m, sendOptions(opts)); err != nil {
		return fmt.Errorf("send to the %v: %w", c.requests, err)
	}
	return nil
}

// SendAll sends messages and returns the result of each. A queue that takes
// batches keeps their order. Any other gets up to 32 in order, and more 32 at a time.
func (c *Client) SendAll(ctx context.Context, messages []Message, opts ...SendOption) []error {
	if c.requests == nil {
		return slices.Repeat([]error{errNoRequestQueue}, len(messages))
	}
	batcher, ordered := c.requests.Queue.(BatchSender)
	if ordered && len(opts) == 0 && !c.requests.Pacer.Capped() {
		traced := make([]Message, len(messages))
		for i, m := range messages {
			traced[i] = telemetry.Inject(ctx, m)
		}
		return batcher.SendAll(ctx, traced)
	}
	const width = 32
	var g errgroup.Group
	g.SetLimit(width)
	if len(messages) <= width || ordered {
		g.SetLimit(1)
	}
	// After an outage has outlasted one send, the others need not wait for it too.
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	results := make([]error, len(messages))
	for i, m := range messages {
		g.Go(func() error {
			results[i] = context.Cause(ctx)
			if results[i] == nil {
				results[i] = c.Send(ctx, m, opts...)
			}
			if !queueclient.Final(results[i]) {
				giveUp(results[i])
			}
			return nil
		})
	}
	_ = g.Wait()
	return results
}

// withDefaultTimeout limits a context that has no deadline of its own.
func withDefaultTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, runner.DefaultTimeout)
}
