// Package wake has the small pieces that loops sleep and wake with.
package wake

import (
	"context"
	"sync"
	"time"
)

// Watchers is the in-process half of a store's Watch. The zero value is ready.
type Watchers struct {
	mu  sync.Mutex
	all map[*func()]struct{}
}

// Watch calls wake now and on every Wake, until ctx ends.
func (w *Watchers) Watch(ctx context.Context, wake func()) {
	w.mu.Lock()
	if w.all == nil {
		w.all = map[*func()]struct{}{}
	}
	w.all[&wake] = struct{}{}
	w.mu.Unlock()
	wake()
	<-ctx.Done()
	w.mu.Lock()
	delete(w.all, &wake)
	w.mu.Unlock()
}

// Wake calls every watcher.
func (w *Watchers) Wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for wake := range w.all {
		(*wake)()
	}
}

// A Bell wakes one sleeper, and remembers a ring that came before the sleep.
type Bell chan struct{}

// NewBell returns a silent bell.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Sleep waits for d or a ring, and reports false if ctx has ended.
func (b Bell) Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-b:
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Sleep waits for d, and reports false if ctx has ended.
func Sleep(ctx context.Context, d time.Duration) bool { return Bell(nil).Sleep(ctx, d) }

// A Lock is a mutex that may be held across a sleep: testing/synctest lets its
// clock advance while a goroutine waits for a channel, but not for a sync.Mutex.
type Lock chan struct{}

// NewLock returns a free lock.
func NewLock() Lock { return make(Lock, 1) }

// Lock waits for the lock.
func (l Lock) Lock() { l <- struct{}{} }

// Unlock frees it.
func (l Lock) Unlock() { <-l }
