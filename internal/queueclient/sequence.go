package queueclient

import (
	"context"
	"sync"

	"github.com/subscriber/subscriber/internal/header"
	"github.com/subscriber/subscriber/queue"
)

// A Sequence sends messages in the order in which they are given to it. On a
// [queue.BatchSender], those that are given during one call share the next.
// The zero value is ready, and is used with one client.
type Sequence struct {
	mu      sync.Mutex
	waiting []*inSequence
	sending bool
}

type inSequence struct {
	message queue.Message
	result  chan error
}

// PublishInOrder is Publish for a message that must follow those given to the sequence before.
// It calls placed, unless that is nil, if later messages can be given before this one is sent.
func (c *Client) PublishInOrder(ctx context.Context, m queue.Message, s *Sequence, placed func()) error {
	batcher, ok := c.Queue.(queue.BatchSender)
	if !ok || s == nil || c.Pacer.Capped() {
		return c.Publish(ctx, m)
	}
	return c.inSpan(ctx, m, func(ctx context.Context, m queue.Message) error {
		entry := &inSequence{message: m, result: make(chan error, 1)}
		s.mu.Lock()
		s.waiting = append(s.waiting, entry)
		idle := !s.sending
		s.sending = true
		s.mu.Unlock()
		// If a message turns out to be too large, what replaces it must still be in its place.
		if placed != nil && len(m.Body)+header.Size(m.Headers) < c.Info.MaxSize/2 {
			placed()
		}
		if idle {
			go c.flush(ctx, batcher, s)
		}
		return <-entry.result
	})
}

func (c *Client) flush(ctx context.Context, batcher queue.BatchSender, s *Sequence) {
	for batch := s.take(); len(batch) > 0; batch = s.take() {
		err := c.Persist(ctx, "send", func(ctx context.Context) (err error) {
			batch, err = sendBatch(ctx, batcher, batch)
			return err
		})
		for _, entry := range batch {
			entry.result <- err
		}
	}
}

// take returns what waits. With nothing, the next message starts another flush.
func (s *Sequence) take() []*inSequence {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch := s.waiting
	s.waiting = nil
	s.sending = len(batch) > 0
	return batch
}

// sendBatch reports each result that is final, and returns the messages that are to be sent again.
func sendBatch(ctx context.Context, batcher queue.BatchSender, batch []*inSequence) (left []*inSequence, outage error) {
	messages := make([]queue.Message, len(batch))
	for i, entry := range batch {
		messages[i] = entry.message
	}
	for i, err := range batcher.SendAll(ctx, messages) {
		if Final(err) {
			batch[i].result <- err
			continue
		}
		left = append(left, batch[i])
		outage = err
	}
	return left, outage
}
