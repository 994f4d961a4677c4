package pubsub

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp/internal/push"
)

// decodePush delivers even a body that it cannot read, which then becomes a
// dead letter. Refused, it would come again until it expired.
func decodePush(r *http.Request, body []byte, receipt *push.Receipt) (*subscriber.Delivery, string, error) {
	if r.Method != http.MethodPost {
		return nil, "", errors.New("a Pub/Sub push is a POST")
	}
	received, subscription, err := unwrap(body)
	if err != nil {
		d := &subscriber.Delivery{
			Receipt: receipt,
			ID:      fmt.Sprintf("%x", sha256.Sum256(body)),
			Raw:     body,
			Err:     fmt.Errorf("not a wrapped Pub/Sub push: %w", err),
		}
		return d, rand.Text(), nil // an equal body may be another message
	}
	d := decode(received, receipt)
	return d, subscription + "/" + d.ID, nil // IDs are unique within a topic only
}

// unwrap does not use protojson, which refuses the two spellings of a field that a push has.
func unwrap(body []byte) (received *pubsubpb.ReceivedMessage, subscription string, err error) {
	var wrapper struct {
		Message struct {
			Data        []byte            `json:"data"`
			Attributes  map[string]string `json:"attributes"`
			ID          string            `json:"messageId"`
			PublishTime time.Time         `json:"publishTime"`
		} `json:"message"`
		Subscription string `json:"subscription"`
		Attempt      int32  `json:"deliveryAttempt"`
	}
	if err := json.Unmarshal(body, &wrapper); err != nil {
		return nil, "", err
	}
	m := wrapper.Message
	if m.ID == "" {
		return nil, "", errors.New("it has no message.messageId")
	}
	return &pubsubpb.ReceivedMessage{
		Message:         &pubsubpb.PubsubMessage{Data: m.Data, Attributes: m.Attributes, MessageId: m.ID, PublishTime: timestamppb.New(m.PublishTime)},
		DeliveryAttempt: wrapper.Attempt,
	}, wrapper.Subscription, nil
}
