package postgres

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/subscriber/subscriber/internal/wake"
)

const (
	channel        = "subscriber"
	reconnectDelay = time.Second
)

// Watch implements [store.Store]. It hears other processes' writes on a
// connection of its own, which it opens again whenever it is lost.
func (s *Store) Watch(ctx context.Context, notify func()) {
	var local sync.WaitGroup
	defer local.Wait()
	local.Go(func() { s.watchers.Watch(ctx, notify) })

	listening, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.open, cancel)()
	for {
		_ = s.listen(listening, notify) // callers poll too, and learn of an outage that way
		if !wake.Sleep(listening, reconnectDelay) {
			return
		}
	}
}

func (s *Store) listen(ctx context.Context, notify func()) error {
	pool, err := s.connections()
	if err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, pool.Config().ConnConfig)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, "LISTEN "+channel); err != nil {
		return err
	}
	notify() // for whatever was written while nobody listened
	for {
		n, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		if n.Payload != s.sender {
			notify()
		}
	}
}
