package sqlite

import (
	"context"
	"time"

	"github.com/subscriber/subscriber/internal/wake"
)

// Watch implements [store.Store]. It sees another process's write within 10 ms
// of a recent one, and within 50 ms otherwise.
func (s *Store) Watch(ctx context.Context, ring func()) {
	polled := make(chan struct{})
	go func() {
		defer close(polled)
		select {
		case s.polling <- struct{}{}: // one watcher polls for all
			s.poll(ctx)
			<-s.polling
		case <-ctx.Done():
		}
	}()
	s.watchers.Watch(ctx, ring)
	<-polled
}

// poll wakes the watchers when another connection has committed. It leaves it
// to their own calls to report an error, or to notice that the file is gone.
func (s *Store) poll(ctx context.Context) {
	var seen int64
	changed := time.Now()
	for wake.Sleep(ctx, min(max(time.Since(changed)/20, 10*time.Millisecond), 50*time.Millisecond)) {
		f, err := s.file(ctx)
		if err != nil {
			continue
		}
		var version int64
		err = f.withWriter(ctx, func(w *writer) { version = w.conn.dataVersion() })
		if err == nil && version != seen {
			seen = version
			changed = time.Now()
			s.watchers.Wake()
		}
	}
}
