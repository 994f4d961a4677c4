package subscriber

import (
	"time"

	"github.com/subscriber/subscriber/internal/drain"
)

// run dispatches until Run's context ends, and then shuts down in stages.
func (d *dispatcher) run() (err error) {
	d.event(func() {})
	select {
	case <-d.stopping.Done():
	case err = <-d.refused:
		d.stages.Stop()
	}
	defer d.endReceiving()

	// A poll that is cut off may hide its message until the lease ends.
	if d.window.polled {
		defer time.AfterFunc(time.Second, d.endReceiving).Stop()
	} else {
		d.endReceiving()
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
	d.stages.Wait(d.drained, drain.Timeout(d.rt.Settings.ShutdownTimeout, longest), d.rt.Log)
	return err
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
