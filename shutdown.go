package subscriber

import (
	"context"
	"time"

	"github.com/subscriber/subscriber/internal/proc"
)

// A phase is a context that outlives Run's, until the shutdown ends it.
type phase struct {
	context.Context
	end context.CancelCauseFunc
}

func newPhase(ctx context.Context) (p phase) {
	p.Context, p.end = context.WithCancelCause(context.WithoutCancel(ctx))
	return p
}

// run dispatches until Run's context ends, and then shuts down in stages.
func (d *dispatcher) run(stop context.CancelFunc) (err error) {
	d.event(func() {})
	select {
	case <-d.stopping.Done():
	case err = <-d.refused:
		stop()
	}
	defer d.settling.end(errAborted)
	defer d.working.end(errAborted)
	defer d.receiving.end(errAborted)

	// A poll that is cut off may hide its message until the lease ends.
	if d.window.polled {
		defer time.AfterFunc(time.Second, func() { d.receiving.end(errAborted) }).Stop()
	} else {
		d.receiving.end(errAborted)
	}
	var longest time.Duration
	for _, r := range d.routes {
		longest = max(longest, r.timeout)
	}
	d.event(func() {
		if d.jobs > 0 {
			d.rt.Log.Info("draining", "messages", d.jobs)
		}
	})
	if d.await(d.rt.ShutdownTimeout(longest), d.aborted.Done()) {
		return err
	}

	d.rt.Log.Warn("shutdown cut short; unfinished messages will be redelivered")
	d.working.end(errAborted)
	if !d.await(proc.Grace+time.Second, nil) {
		d.settling.end(errAborted)
		d.await(time.Second, nil) // a Go handler that ignores its context is left behind
	}
	return err
}

// await reports whether the drain ends in time.
func (d *dispatcher) await(limit time.Duration, abort <-chan struct{}) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-d.drained:
		return true
	case <-timer.C:
	case <-abort:
	}
	return false
}

// giveBack releases every message that has not started, once no more can arrive.
func (d *dispatcher) giveBack() {
	var unstarted []*job
	for _, r := range d.active {
		unstarted, r.waiting = append(unstarted, r.waiting...), nil
	}
	unstarted, d.line = append(unstarted, d.line...), nil
	d.unadmit(unstarted)
	for j, timer := range d.backoffs {
		timer.Stop()
		unstarted = append(unstarted, j)
	}
	clear(d.backoffs)
	d.releaseAll(unstarted)

	select {
	case <-d.drained:
	default:
		if d.jobs == 0 {
			close(d.drained)
		}
	}
}
