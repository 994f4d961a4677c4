// Package drain shuts a subscriber or an engine down in stages, so that work in hand can finish and be recorded.
package drain

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/proc"
	"github.com/subscriber/subscriber/store"
)

// Stages are three contexts that end in this order. All have the values of the one given to New.
type Stages struct {
	// Taking is for taking new work. It ends with the context given to New, or at Stop.
	Taking context.Context
	// Working is for handlers and steps. It ends with [outcome.ErrAborted] when the drain is cut short.
	Working context.Context
	// Settling is for recording what they did. It outlasts Working by the time that a command needs to stop.
	Settling context.Context

	aborted     context.Context
	endTaking   context.CancelFunc
	endWorking  context.CancelCauseFunc
	endSettling context.CancelCauseFunc
	unwatch     func() bool
}

// New returns the stages of work that goes on until ctx ends. The end of
// aborted stops the work too, and cuts its drain short. The caller must call Wait.
func New(ctx, aborted context.Context) *Stages {
	s := &Stages{aborted: aborted}
	s.Taking, s.endTaking = context.WithCancel(ctx)
	s.Working, s.endWorking = context.WithCancelCause(context.WithoutCancel(ctx))
	s.Settling, s.endSettling = context.WithCancelCause(context.WithoutCancel(ctx))
	s.unwatch = context.AfterFunc(aborted, s.endTaking)
	return s
}

// Stop ends Taking.
func (s *Stages) Stop() { s.endTaking() }

// Wait ends Taking and waits until drained is closed. After the timeout, or an
// abort, it cancels the work and waits only a few seconds more: a Go function
// that ignores its context is left behind. All stages have ended when it returns.
func (s *Stages) Wait(drained <-chan struct{}, timeout time.Duration, log *slog.Logger) {
	s.Stop()
	defer s.unwatch()
	defer s.endSettling(outcome.ErrAborted)
	defer s.endWorking(outcome.ErrAborted)
	if closedWithin(drained, timeout, s.aborted.Done()) {
		return
	}
	log.Warn("shutdown cut short; unfinished work will run again")
	s.endWorking(outcome.ErrAborted)
	if closedWithin(drained, proc.Grace+time.Second, nil) {
		return
	}
	s.endSettling(outcome.ErrAborted)
	closedWithin(drained, time.Second, nil)
}

func closedWithin(drained <-chan struct{}, limit time.Duration, abort <-chan struct{}) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-drained:
		return true
	case <-timer.C:
	case <-abort:
	}
	return false
}

// Timeout returns how long a drain may take: as configured, or else 5 minutes,
// or long enough for the longest timeout of any work.
func Timeout(configured, longest time.Duration) time.Duration {
	const toSettle = 30 * time.Second
	return cmp.Or(configured, max(5*time.Minute, min(longest, store.MaxDelay)+toSettle))
}
