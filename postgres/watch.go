package postgres

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/wake"
)

const (
	channel        = "subscriber"
	reconnectDelay = time.Second
	// poolerPoll is how often watchers are woken behind a pooler, which passes no notifications on.
	poolerPoll = 50 * time.Millisecond
)

// Watch implements [store.Store]. All watchers share one connection, on which
// they hear of other processes' writes. It is opened again whenever it is lost.
func (s *Store) Watch(ctx context.Context, wake func()) {
	var once sync.Once
	s.watchers.Watch(ctx, func() {
		// Listening starts once this watcher is registered, so that it misses nothing.
		once.Do(func() { s.listener.join(s) })
		wake()
	})
	s.listener.leave()
}

// A listener runs [Store.listen] for as long as there are watchers.
type listener struct {
	mu       sync.Mutex
	watchers int
	stop     context.CancelFunc
}

func (l *listener) join(s *Store) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watchers++
	if l.watchers > 1 {
		return
	}
	ctx, stop := context.WithCancel(s.open)
	l.stop = stop
	go func() {
		for {
			_ = s.listen(ctx) // callers poll too, and learn of an outage that way
			if !wake.Sleep(ctx, reconnectDelay) {
				return
			}
		}
	}()
}

func (l *listener) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watchers--
	if l.watchers == 0 {
		l.stop()
	}
}

// notice takes in what a committed transaction has announced.
func (s *Store) notice(notices ...string) {
	for _, notice := range notices {
		s.floors.lower(notice)
	}
	if len(notices) > 0 {
		s.watchers.Wake()
	}
}

func (s *Store) listen(ctx context.Context) error {
	db, err := s.ready(ctx)
	if err != nil {
		return err
	}
	if !db.direct {
		for wake.Sleep(ctx, poolerPoll) {
			s.watchers.Wake()
		}
		return nil
	}

	pools, err := s.connections()
	if err != nil {
		return err
	}
	pooled, err := pools.own.Acquire(ctx)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	defer conn.Close(ctx)
	if err := run(ctx, conn, "LISTEN "+channel); err != nil {
		return err
	}
	s.listening.Add(1)
	defer s.listening.Add(-1)
	s.watchers.Wake() // for whatever was written while nobody listened
	for {
		n, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		if sender, notice, _ := strings.Cut(n.Payload, " "); sender != s.sender {
			s.notice(notice)
		}
	}
}
