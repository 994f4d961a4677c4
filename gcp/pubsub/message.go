package pubsub

import (
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp/internal/frame"
)

const (
	maxAttributes = 100
	maxKey        = 256
	maxValue      = 1024
)

func fits(key, value string) bool {
	return key != "" && key != frame.Key && !strings.HasPrefix(strings.ToLower(key), "goog") &&
		len(key) <= maxKey && len(value) <= maxValue && utf8.ValidString(key) && utf8.ValidString(value)
}

// encode makes attributes of the headers that fit, and packs the rest in front of the body.
func encode(m subscriber.Message) (*pubsubpb.PubsubMessage, error) {
	attributes, rest := make(map[string]string, len(m.Headers)), map[string]string{}
	for key, value := range m.Headers {
		if fits(key, value) {
			attributes[key] = value
		} else {
			rest[key] = value
		}
	}
	// Pub/Sub refuses an empty message, so that gets the frame's attribute too.
	if len(rest) == 0 && len(attributes) <= maxAttributes && len(attributes)+len(m.Body) > 0 {
		return &pubsubpb.PubsubMessage{Attributes: attributes, Data: m.Body}, nil
	}
	keys := slices.Sorted(maps.Keys(attributes))
	for _, key := range keys[min(len(keys), maxAttributes-1):] {
		rest[key] = attributes[key]
		delete(attributes, key)
	}
	data, length, err := frame.Pack(subscriber.Message{Headers: rest, Body: m.Body})
	attributes[frame.Key] = length
	return &pubsubpb.PubsubMessage{Attributes: attributes, Data: data}, err
}

func decode(received *pubsubpb.ReceivedMessage, receipt subscriber.Receipt) *subscriber.Delivery {
	m := received.GetMessage()
	d := &subscriber.Delivery{Receipt: receipt, ID: m.GetMessageId(), Attempt: int(received.GetDeliveryAttempt())}
	if m.GetPublishTime() != nil {
		d.Created = m.GetPublishTime().AsTime()
	}
	d.Body = m.GetData()
	if length, framed := m.GetAttributes()[frame.Key]; framed {
		d.Message, d.Err = frame.Unpack(m.GetData(), length)
		if d.Err != nil {
			d.Raw = m.GetData()
		}
	}
	if d.Headers == nil {
		d.Headers = make(map[string]string, len(m.GetAttributes()))
	}
	for key, value := range m.GetAttributes() {
		// Google's own attributes cannot be published again: in a response
		// they would end up in front of the body.
		if key != frame.Key && !strings.HasPrefix(key, "googclient_") {
			d.Headers[key] = value
		}
	}
	return d
}
