package subscriber_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

// A crashingStore stops answering when its process is said to have died.
type crashingStore struct {
	store.Store
	dead atomic.Bool
}

func (s *crashingStore) Write(ctx context.Context, writes ...store.Write) []error {
	if s.dead.Load() {
		return slices.Repeat([]error{errDead}, len(writes))
	}
	return s.Store.Write(ctx, writes...)
}

// Claim kills the process once it has leased some messages, before it can move them.
func (s *crashingStore) Claim(ctx context.Context, c store.Claim) (store.Claimed, error) {
	if s.dead.Load() {
		return store.Claimed{}, errDead
	}
	claimed, err := s.Store.Claim(ctx, c)
	if len(claimed.Records) > 0 && strings.HasPrefix(c.Prefix, storequeue.Prefix) {
		s.dead.Store(true)
	}
	return claimed, err
}

func TestKeysKeepTheirOrderOnRealStoresAfterACrash(t *testing.T) {
	for name, open := range map[string]func(*testing.T) store.Store{
		"sqlite":   func(t *testing.T) store.Store { return sqlite.New(filepath.Join(t.TempDir(), "state.db")) },
		"postgres": func(t *testing.T) store.Store { return postgres.New(testenv.Postgres(t).Database(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := open(t)
			t.Cleanup(func() { expect.NoError(t, db.Close()) })
			l := newLedger()
			queueIn := func(s store.Store) subscriber.Queue {
				q := storequeue.New(s, queue.Info{Name: "requests"}, storequeue.Lease)
				t.Cleanup(func() { expect.NoError(t, q.Close()) })
				return q
			}
			on := func(db store.Store) *subscriber.Subscriber {
				s := subscriber.New(queueIn(db), subscriber.WithStore(db), quiet)
				s.Handle("a", nil, l.handler(0), byKey, subscriber.MaxConcurrency(16), subscriber.Retries(subscriber.Retry{Backoff: time.Millisecond}))
				return s
			}
			messages := make([]message, 1500)
			for i := range messages {
				messages[i].Body = fmt.Append(nil, "k", i%100, ":", i/100)
			}
			expect.NoError(t, errors.Join(subscriber.NewClient(queueIn(db)).SendAll(t.Context(), messages)...))

			crashing := &crashingStore{Store: db}
			first := on(crashing)
			start(t, first)
			subscribertest.Eventually(t, "the first process dies", crashing.dead.Load)
			first.Abort()
			start(t, on(db))
			start(t, on(db))
			subscribertest.Eventually(t, "all are done", func() bool {
				l.mu.Lock()
				defer l.mu.Unlock()
				return len(l.done) == len(messages)
			})
			expect.Equal(t, "faults", l.faults, nil)
		})
	}
}
