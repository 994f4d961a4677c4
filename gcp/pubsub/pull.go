package pubsub

import (
	"context"
	"strings"
	"sync"
	"time"

	api "cloud.google.com/go/pubsub/v2/apiv1"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/googleapis/gax-go/v2/apierror"
	"google.golang.org/api/option"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp/internal/rpc"
)

const (
	// minAckDeadline is the least that a subscription can have. Asking for the
	// real one takes a permission that the subscriber role lacks.
	minAckDeadline = 10 * time.Second
	maxAckDeadline = 10 * time.Minute
	maxPull        = 1000
	// pullTimeout is longer than the service waits before it answers with nothing.
	pullTimeout = 2 * time.Minute
	// unclaimed is how long pulled messages wait for a Receive before they are given back.
	unclaimed = time.Second
)

// A puller runs one pull at a time, and lets it outlive the Receive that began
// it. Pub/Sub may hand messages to a cancelled pull, where they sit out their
// ack deadline and use up an attempt.
type puller struct {
	subscription   resource
	client         rpc.Lazy[*api.SubscriptionAdminClient]
	lease, renewal time.Duration

	running context.Context
	stop    context.CancelFunc
	busy    chan struct{} // full while a pull runs
	asks    chan ask
	closing sync.Once
}

// An ask is a Receive's request for what has been pulled. It is always answered at once.
type ask struct {
	limit int
	reply chan pulled
}

type pulled struct {
	deliveries []*subscriber.Delivery
	err        error
}

func newPuller(subscription resource, options []option.ClientOption) *puller {
	p := &puller{
		subscription: subscription,
		client:       rpc.Lazy[*api.SubscriptionAdminClient]{Open: api.NewSubscriptionAdminClient, Options: options},
		lease:        minAckDeadline,
		renewal:      3 * minAckDeadline,
		busy:         make(chan struct{}, 1),
		asks:         make(chan ask),
	}
	p.running, p.stop = context.WithCancel(context.Background())
	return p
}

func (p *puller) receive(ctx context.Context, limit int) ([]*subscriber.Delivery, error) {
	if p.subscription.err != nil {
		return nil, p.subscription.err
	}
	client, err := p.client.Get()
	if err != nil {
		return nil, err
	}
	a := ask{min(max(limit, 1), maxPull), make(chan pulled, 1)}
	for ctx.Err() == nil {
		select {
		case p.busy <- struct{}{}:
			go p.pull(client, a.limit)
		case p.asks <- a:
			got := <-a.reply
			return got.deliveries, got.err
		case <-p.running.Done():
			return nil, rpc.ErrClosed
		case <-ctx.Done():
		}
	}
	return nil, nil
}

func (p *puller) pull(client *api.SubscriptionAdminClient, limit int) {
	defer func() { <-p.busy }()
	ctx, cancel := context.WithTimeout(p.running, pullTimeout)
	defer cancel()
	response, err := client.Pull(ctx, &pubsubpb.PullRequest{Subscription: p.subscription.name, MaxMessages: int32(limit)}, rpc.Once)
	if status.Code(err) == codes.DeadlineExceeded {
		return // how the service sometimes ends an idle pull
	}
	messages, arrived := response.GetReceivedMessages(), time.Now()
	err = rpc.Error(p.subscription.name, err, subscriber.ErrRefused)
	claim, cancel := context.WithTimeout(p.running, unclaimed)
	defer cancel()
	for len(messages) > 0 || err != nil {
		select {
		case a := <-p.asks:
			got, n := pulled{err: err}, min(a.limit, len(messages))
			for _, m := range messages[:n] {
				d := decode(m, receipt{p, client, m.GetAckId()})
				d.Lease = max(p.lease-time.Since(arrived), time.Millisecond) // 0 would mean held for good
				got.deliveries = append(got.deliveries, d)
			}
			a.reply <- got
			messages, err = messages[n:], nil
		case <-claim.Done():
			p.giveBack(client, messages)
			return
		}
	}
}

func (p *puller) giveBack(client *api.SubscriptionAdminClient, messages []*pubsubpb.ReceivedMessage) {
	if len(messages) == 0 {
		return
	}
	var ids []string
	for _, m := range messages {
		ids = append(ids, m.GetAckId())
	}
	ctx, cancel := context.WithTimeout(context.Background(), unclaimed)
	defer cancel()
	_ = p.setDeadline(ctx, client, 0, ids...) // failing that, their leases run out
}

func (p *puller) setDeadline(ctx context.Context, client *api.SubscriptionAdminClient, d time.Duration, ids ...string) error {
	seconds := (min(max(d, 0), maxAckDeadline) + time.Second - 1) / time.Second
	request := &pubsubpb.ModifyAckDeadlineRequest{Subscription: p.subscription.name, AckIds: ids, AckDeadlineSeconds: int32(seconds)}
	return p.leaseError(client.ModifyAckDeadline(ctx, request, rpc.Once), ids[0])
}

// leaseError reads the answer to an ack ID. With exactly-once delivery, one
// that has expired is an invalid argument, and so are some passing failures.
func (p *puller) leaseError(err error, id string) error {
	if details, ok := apierror.FromError(err); ok && strings.HasPrefix(details.Metadata()[id], "TRANSIENT_") {
		return rpc.Error(p.subscription.name, err, nil)
	}
	return rpc.Error(p.subscription.name, err, subscriber.ErrLeaseLost)
}

func (p *puller) close() error {
	p.closing.Do(func() {
		p.stop()
		p.busy <- struct{}{} // waits for the last pull, and lets no other start
	})
	return p.client.Close()
}

type receipt struct {
	puller *puller
	client *api.SubscriptionAdminClient
	id     string
}

func (r receipt) Ack(ctx context.Context) error {
	request := &pubsubpb.AcknowledgeRequest{Subscription: r.puller.subscription.name, AckIds: []string{r.id}}
	return r.puller.leaseError(r.client.Acknowledge(ctx, request, rpc.Once), r.id)
}

func (r receipt) Release(ctx context.Context, after time.Duration) error {
	return r.puller.setDeadline(ctx, r.client, after, r.id)
}

func (r receipt) Extend(ctx context.Context) (time.Duration, error) {
	start := time.Now() // the new deadline counts from the request
	if err := r.puller.setDeadline(ctx, r.client, r.puller.renewal, r.id); err != nil {
		return 0, err
	}
	return r.puller.renewal - time.Since(start), nil
}
