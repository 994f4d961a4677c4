package pubsub

import (
	"context"
	"errors"
	"fmt"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp/internal/rpc"
)

// maxBatch is the most messages that one publish may have.
const maxBatch = 1000

// Send publishes a message to the topic.
func (q *Queue) Send(ctx context.Context, m subscriber.Message) error {
	return q.SendAll(ctx, []subscriber.Message{m})[0]
}

// SendAll publishes messages in as few calls as Pub/Sub's limits allow.
func (q *Queue) SendAll(ctx context.Context, messages []subscriber.Message) []error {
	errs := make([]error, len(messages))
	var batch []*pubsubpb.PubsubMessage
	var indexes []int // of the batch's messages
	flush := func() {
		err := q.publish(ctx, batch...)
		for n, i := range indexes {
			errs[i] = err
			// One message that Pub/Sub will not take, such as against a schema, fails them all.
			if len(batch) > 1 && errors.Is(err, subscriber.ErrUndeliverable) {
				errs[i] = q.publish(ctx, batch[n])
			}
		}
		batch, indexes = nil, nil
	}

	total := 0
	for i, m := range messages {
		message, err := encode(m)
		size := proto.Size(q.request(message))
		if err == nil && size > maxPublish {
			err = fmt.Errorf("%w: %d bytes, over Pub/Sub's limit of %d", subscriber.ErrTooLarge, size, maxPublish)
		}
		if err != nil {
			errs[i] = err
			continue
		}
		if len(batch) == maxBatch || total+size > maxPublish {
			flush()
			total = 0
		}
		batch = append(batch, message)
		indexes = append(indexes, i)
		total += size
	}
	if len(batch) > 0 {
		flush()
	}
	return errs
}

func (q *Queue) request(messages ...*pubsubpb.PubsubMessage) *pubsubpb.PublishRequest {
	return &pubsubpb.PublishRequest{Topic: q.topic.name, Messages: messages}
}

func (q *Queue) publish(ctx context.Context, messages ...*pubsubpb.PubsubMessage) error {
	client, err := q.client()
	if err != nil {
		return err
	}
	_, err = client.Publish(ctx, q.request(messages...), rpc.Once)
	return rpc.Error(q.topic.name, err, subscriber.ErrUndeliverable)
}
