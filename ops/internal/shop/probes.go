package shop

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

// A Log keeps what is logged.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// A MeteredStore counts the bytes that are read from it.
type MeteredStore struct {
	store.Store
	Read atomic.Int64
}

// Get implements [store.Store].
func (m *MeteredStore) Get(ctx context.Context, ids ...string) ([]store.Record, error) {
	return m.count(m.Store.Get(ctx, ids...))
}

// List implements [store.Store].
func (m *MeteredStore) List(ctx context.Context, f store.Filter) ([]store.Record, error) {
	return m.count(m.Store.List(ctx, f))
}

func (m *MeteredStore) count(records []store.Record, err error) ([]store.Record, error) {
	for _, r := range records {
		m.Read.Add(int64(storeio.Size(&r)))
	}
	return records, err
}

// A Gate is a queue that takes one message a call, and only as many as a test allows.
type Gate struct {
	subscriber.Queue
	sent, limit atomic.Int64
}

// Allow makes the gate throttle all but n more messages.
func (g *Gate) Allow(n int) { g.limit.Store(g.sent.Load() + int64(n) + 1) }

// Send implements [subscriber.Queue].
func (g *Gate) Send(ctx context.Context, m subscriber.Message) error {
	if g.sent.Load()+1 == g.limit.Load() {
		return queue.ErrThrottled
	}
	g.sent.Add(1)
	return g.Queue.Send(ctx, m)
}

// Depth implements [queue.Measurer].
func (g *Gate) Depth(ctx context.Context) (queue.Depth, error) {
	if measurer, ok := g.Queue.(queue.Measurer); ok {
		return measurer.Depth(ctx)
	}
	return queue.Depth{}, errors.ErrUnsupported
}
