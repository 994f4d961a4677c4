package pubsub

import (
	"context"
	"errors"
	"strings"
	"time"

	api "cloud.google.com/go/pubsub/v2/apiv1"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/googleapis/gax-go/v2/apierror"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp/internal/rpc"
	"github.com/subscriber/subscriber/internal/wake"
)

// A receipt settles a pulled message.
type receipt struct {
	puller *puller
	client *api.SubscriptionAdminClient
	id     string
}

func (r receipt) Ack(ctx context.Context) error {
	request := &pubsubpb.AcknowledgeRequest{Subscription: r.puller.subscription.name, AckIds: []string{r.id}}
	return r.puller.leaseError(r.client.Acknowledge(ctx, request, rpc.Once), r.id)
}

// Release sets the message's ack deadline to the delay. A longer delay than
// Pub/Sub allows is made up of several, since each early return would count as a delivery.
func (r receipt) Release(ctx context.Context, after time.Duration) error {
	due := time.Now().Add(after)
	err := r.puller.setDeadline(ctx, r.client, after, r.id)
	if err == nil && after > r.puller.longestDeadline {
		go r.keepBack(due)
	}
	return err
}

// keepBack moves the ack deadline on until it is at due. If the queue closes first, the message returns early.
func (r receipt) keepBack(due time.Time) {
	p := r.puller
	step := p.longestDeadline / 4 // which leaves time to try again
	for wake.Sleep(p.running, step) {
		left := time.Until(due)
		ctx, cancel := context.WithTimeout(p.running, step)
		err := p.setDeadline(ctx, r.client, left, r.id)
		cancel()
		if left <= 0 || errors.Is(err, subscriber.ErrLeaseLost) || err == nil && left <= p.longestDeadline {
			return
		}
	}
}

func (r receipt) Extend(ctx context.Context) (time.Duration, error) {
	start := time.Now() // the new deadline counts from the request
	if err := r.puller.setDeadline(ctx, r.client, r.puller.renewal, r.id); err != nil {
		return 0, err
	}
	return r.puller.renewal - time.Since(start), nil
}

func (p *puller) setDeadline(ctx context.Context, client *api.SubscriptionAdminClient, d time.Duration, ids ...string) error {
	seconds := (min(max(d, 0), p.longestDeadline) + time.Second - 1) / time.Second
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
