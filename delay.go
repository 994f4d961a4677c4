package subscriber

import "time"

// maxDelayed bounds the messages that are held for a later attempt.
const maxDelayed = 1000

// canDelay reports whether a message should wait for its next attempt here, outside any slot, and not on its queue.
func (d *dispatcher) canDelay(j *job, v verdict) bool {
	lease := j.delivery.Lease
	// A counted message that comes back early is only sent away again, so a long wait needs no renewals.
	outlastsLease := j.count != nil && lease > 0 && v.delay > lease && !j.expiresWithin(v.delay+lease)
	queueCan := j.origin.client.Info.Delays || outlastsLease
	if queueCan && !v.mustHold || j.expiresWithin(v.delay) || j.lease.Lost() || d.stopping() {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.delayed) < maxDelayed
}

// delay admits a job again after some time.
func (d *dispatcher) delay(j *job, wait time.Duration) {
	d.delayed[j] = time.AfterFunc(wait, func() {
		d.mu.Lock()
		_, waiting := d.delayed[j]
		delete(d.delayed, j)
		d.mu.Unlock()
		if !waiting { // a shutdown has given it back
			return
		}
		if !j.fromBacklog() { // the handlers may have been reloaded
			j.match()
		}
		d.event(func() { d.admit(j) })
	})
}
