package rabbitmq

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"
)

// A confirmChannel is a channel with publisher confirms.
type confirmChannel struct {
	ch      *amqp.Channel
	writing *semaphore.Weighted
	cause   func() error // waits for the channel to close
	returns chan amqp.Return

	mu       sync.Mutex
	inFlight []*outgoing // neither confirmed nor returned
}

func newConfirmChannel(conn *amqp.Connection) (*confirmChannel, error) {
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	c := &confirmChannel{ch: ch, writing: semaphore.NewWeighted(1), returns: ch.NotifyReturn(make(chan amqp.Return, maxInFlight))}
	c.cause = sync.OnceValue(func() error {
		if err := <-closed; err != nil {
			return err
		}
		return amqp.ErrClosed
	})
	return c, ch.Confirm(false)
}

// send waits for the broker's answer, even once ctx has ended.
func (c *confirmChannel) send(ctx context.Context, o *outgoing) error {
	if err := c.writing.Acquire(ctx, 1); err != nil {
		return err
	}
	c.mu.Lock()
	c.inFlight = append(c.inFlight, o)
	c.mu.Unlock()
	// Some versions return a direct reply even when they have delivered it.
	confirm, err := c.ch.PublishWithDeferredConfirm(o.exchange, o.key, !o.directReply(), false, o.Publishing)
	c.writing.Release(1)
	if o.written != nil {
		o.written()
	}
	acked := err == nil && confirm.Wait()
	switch {
	case c.returned(o):
		return errUnroutable
	case acked:
		return nil
	case c.ch.IsClosed():
		return c.cause()
	case err != nil:
		return err
	}
	return errors.New("the broker did not take the message; its queue may be full")
}

// returned takes an answered message out of flight. A return comes before its
// confirm but has no number, so it is matched by its content. Of two equal
// messages, either may count as the returned one.
func (c *confirmChannel) returned(o *outgoing) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	remove := func(selected func(*outgoing) bool) bool {
		i := slices.IndexFunc(c.inFlight, selected)
		if i >= 0 {
			c.inFlight = slices.Delete(c.inFlight, i, i+1)
		}
		return i >= 0
	}
	for len(c.returns) > 0 {
		r := <-c.returns
		if !remove(func(o *outgoing) bool { return len(o.Headers) == len(r.Headers) && o.matches(&r) }) {
			remove(func(o *outgoing) bool { return o.matches(&r) }) // the broker can be set to add headers
		}
	}
	return !remove(func(other *outgoing) bool { return other == o })
}

// matches reports whether a message that the broker has returned could be this one.
func (o *outgoing) matches(r *amqp.Return) bool {
	if sent, ok := o.Headers[carrierName].(amqp.Table); ok {
		back, _ := r.Headers[carrierName].(amqp.Table)
		return sent["id"] == back["id"] && o.key == r.RoutingKey
	}
	if o.key != r.RoutingKey || o.CorrelationId != r.CorrelationId || o.MessageId != r.MessageId || !bytes.Equal(o.Body, r.Body) {
		return false
	}
	for name, value := range o.Headers {
		if text, ok := bytesAsText(r.Headers[name]).(string); ok && text != bytesAsText(value) || r.Headers[name] == nil {
			return false
		}
	}
	return true
}
