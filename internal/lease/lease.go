// Package lease keeps a message or a run held for as long as its work takes.
package lease

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/queue"
)

// Renewals is how often a lease is renewed in its own length by default, which leaves time to try again.
const Renewals = 3

// Terms describe a lease.
type Terms struct {
	// Length is how long the lease lasts from now. With 0 it lasts until Lose or Stop.
	Length time.Duration
	// Renewals is how often it is renewed in its own length. The default is [Renewals].
	Renewals int
	// RoundTrip is how long a renewal is expected to take, if that is known.
	RoundTrip time.Duration
	// Renew extends the lease and returns how long it lasts from then. After
	// [queue.ErrLeaseLost] the lease is lost. After any other error Renew is
	// called again, until the lease has run out.
	Renew func(ctx context.Context) (time.Duration, error)
	// OnLost, if not nil, is called at most once when the lease is lost, and
	// reports whether the work should be cancelled. Without it the work always is.
	OnLost func() (cancel bool)
}

// A Lease renews itself from Start until Stop. Until its first renewal it costs
// a timer and no goroutine. It must not be copied after Start.
type Lease struct {
	terms  Terms
	ctx    context.Context
	cancel context.CancelCauseFunc

	started  time.Time
	lastsFor atomic.Int64 // from started
	lost     atomic.Bool

	timer    *time.Timer
	renewing sync.WaitGroup
}

// Start begins to keep the lease. Renewals end when ctx does.
func (l *Lease) Start(ctx context.Context, terms Terms) {
	l.terms = terms
	l.terms.Renewals = cmp.Or(terms.Renewals, Renewals)
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	if terms.Length > 0 {
		l.started = time.Now()
		l.lastsFor.Store(int64(terms.Length))
		l.renewing.Add(1)
		l.timer = time.AfterFunc(terms.Length/time.Duration(l.terms.Renewals), l.keep)
	}
}

// Context returns the context for the work. It ends with the cause
// [queue.ErrLeaseLost] when the lease is lost, and also at Stop.
func (l *Lease) Context() context.Context { return l.ctx }

// Lost reports whether the lease is known to be lost.
func (l *Lease) Lost() bool { return l.lost.Load() }

// Held reports whether the lease still holds. Unlike Lost it reads the clock,
// so it is right even in a process that was frozen and has not yet noticed.
func (l *Lease) Held() bool { return !l.Lost() && (l.terms.Length == 0 || l.left() > 0) }

// Lose gives the lease up as lost, for a holder that learns of it by other means.
func (l *Lease) Lose() {
	if l.lost.Swap(true) || l.ctx.Err() != nil {
		return
	}
	if l.terms.OnLost == nil || l.terms.OnLost() {
		l.cancel(queue.ErrLeaseLost)
	}
}

// Stop ends the context and the renewals, and waits for one that is under way.
// It may be called again, but not from Renew or OnLost.
func (l *Lease) Stop() {
	l.cancel(nil)
	if l.timer != nil && l.timer.Stop() {
		l.renewing.Done()
	}
	l.renewing.Wait()
}

func (l *Lease) left() time.Duration { return time.Duration(l.lastsFor.Load()) - time.Since(l.started) }

func (l *Lease) keep() {
	defer l.renewing.Done()
	for l.left() > 0 && !l.Lost() {
		err := l.renew()
		if errors.Is(err, queue.ErrLeaseLost) {
			break
		}
		pause := l.left() / time.Duration(l.terms.Renewals)
		if err != nil {
			pause = min(pause/2, time.Second)
		}
		const shortest = 50 * time.Millisecond
		if !wake.Sleep(l.ctx, max(pause, min(shortest, l.left()))) {
			return
		}
	}
	l.Lose()
}

func (l *Lease) renew() error {
	// A call that hangs must leave time for another, but a slow one must not be cut off.
	left := l.left()
	timeout := min(max(left/2, time.Second, 2*l.terms.RoundTrip), left)
	ctx, cancel := context.WithTimeout(l.ctx, timeout)
	defer cancel()
	length, err := l.terms.Renew(ctx)
	if err == nil {
		l.lastsFor.Store(int64(time.Since(l.started) + length))
	}
	return err
}
