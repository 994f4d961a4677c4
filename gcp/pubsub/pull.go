package pubsub

import (
	"context"
	"sync"
	"time"

	api "cloud.google.com/go/pubsub/v2/apiv1"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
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
	// giveBackTimeout bounds the delay that giving messages back adds to a shutdown.
	giveBackTimeout = time.Second
)

// A puller runs one pull at a time, and lets it outlive the Receive that began
// it. Pub/Sub may hand messages to a cancelled pull, where they sit out their
// ack deadline and use up an attempt. Giving back what no Receive has asked for
// would use one up too, so those messages are held until one does.
type puller struct {
	subscription resource
	client       rpc.Lazy[*api.SubscriptionAdminClient]
	// A pulled message is held for lease, an extended one for renewal, and none for more than longestDeadline.
	lease, renewal, longestDeadline time.Duration

	running context.Context
	stop    context.CancelFunc
	asks    chan ask

	mu      sync.Mutex
	current *pull // the latest, or nil
}

// A pull lasts from its call until its messages are all received or given back.
type pull struct {
	cancel context.CancelFunc
	done   chan struct{}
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
		subscription:    subscription,
		client:          rpc.Lazy[*api.SubscriptionAdminClient]{Open: api.NewSubscriptionAdminClient, Options: options},
		lease:           minAckDeadline,
		renewal:         3 * minAckDeadline,
		longestDeadline: maxAckDeadline,
		asks:            make(chan ask),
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
	a := ask{limit: min(max(limit, 1), maxPull), reply: make(chan pulled, 1)}
	for ctx.Err() == nil {
		select {
		case <-p.ensurePull(client, a.limit).done:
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

// ensurePull returns the pull that is under way, or starts one.
func (p *puller) ensurePull(client *api.SubscriptionAdminClient, limit int) *pull {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current != nil {
		select {
		case <-p.current.done:
		default:
			return p.current
		}
	}
	ctx, cancel := context.WithCancel(p.running)
	started := &pull{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(started.done)
		defer cancel()
		p.pull(ctx, client, limit)
	}()
	p.current = started
	return started
}

func (p *puller) pull(ctx context.Context, client *api.SubscriptionAdminClient, limit int) {
	call, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	response, err := client.Pull(call, &pubsubpb.PullRequest{Subscription: p.subscription.name, MaxMessages: int32(limit)}, rpc.Once)
	switch {
	case err == nil:
		p.hold(ctx, client, response.GetReceivedMessages())
	case status.Code(err) == codes.DeadlineExceeded: // how the service sometimes ends an idle pull
	case ctx.Err() == nil:
		select {
		case a := <-p.asks:
			a.reply <- pulled{err: rpc.Error(p.subscription.name, err, subscriber.ErrRefused)}
		case <-time.After(time.Second): // a later Receive finds out for itself
		case <-ctx.Done():
		}
	}
}

// hold hands pulled messages to the calls of Receive, and extends their lease meanwhile.
func (p *puller) hold(ctx context.Context, client *api.SubscriptionAdminClient, messages []*pubsubpb.ReceivedMessage) {
	ends := time.Now().Add(p.lease)
	extend := time.NewTimer(p.lease / 3)
	defer extend.Stop()
	for len(messages) > 0 && time.Until(ends) > 0 {
		select {
		case a := <-p.asks:
			n := min(a.limit, len(messages))
			deliveries := make([]*subscriber.Delivery, n)
			for i, m := range messages[:n] {
				deliveries[i] = decode(m, receipt{puller: p, client: client, id: m.GetAckId()})
				deliveries[i].Lease = max(time.Until(ends), time.Millisecond) // 0 would mean held for good
			}
			a.reply <- pulled{deliveries: deliveries}
			messages = messages[n:]
		case <-extend.C:
			start := time.Now()
			call, cancel := context.WithTimeout(ctx, p.lease/3)
			if p.setDeadline(call, client, p.renewal, ackIDs(messages)...) == nil {
				ends = start.Add(p.renewal)
			}
			cancel()
			extend.Reset(max(time.Until(ends)/3, p.lease/10))
		case <-ctx.Done():
			call, cancel := context.WithTimeout(context.WithoutCancel(ctx), giveBackTimeout)
			_ = p.setDeadline(call, client, 0, ackIDs(messages)...) // failing that, their leases run out
			cancel()
			return
		}
	}
}

func ackIDs(messages []*pubsubpb.ReceivedMessage) []string {
	ids := make([]string, len(messages))
	for i, m := range messages {
		ids[i] = m.GetAckId()
	}
	return ids
}

// stopPulling ends the pull under way, and waits until its messages are given back.
func (p *puller) stopPulling() {
	p.mu.Lock()
	last := p.current
	p.mu.Unlock()
	if last != nil {
		last.cancel()
		<-last.done
	}
}

func (p *puller) close() error {
	p.stop()
	p.stopPulling()
	return p.client.Close()
}
