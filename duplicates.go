package subscriber

import (
	"maps"
	"time"
)

// rememberFor is how long the redelivery of a finished message is recognised.
const rememberFor = time.Minute

// duplicates keeps a message from running twice at once, or again after it is
// done, when its lease has lapsed and the queue delivers it to us once more.
type duplicates struct {
	held     map[string]*job      // by ID
	finished map[string]time.Time // done, and perhaps not deleted
	prunedAt time.Time
}

// wait reports whether a job must wait to learn how an earlier delivery of its
// message ends. If that one is known to have finished, it marks the job as done.
func (d *duplicates) wait(j *job) bool {
	if j.delivery.Lease == 0 { // such a message comes again only after we have lost it
		return false
	}
	id := j.delivery.ID
	if first := d.held[id]; first != nil && first != j {
		first.duplicates = append(first.duplicates, j)
		return true
	}
	if at, ok := d.finished[id]; ok && time.Since(at) < rememberFor {
		j.done = true
	}
	if d.held == nil {
		d.held = map[string]*job{}
		d.finished = map[string]time.Time{}
	}
	d.held[id] = j
	return false
}

// leave forgets a job, and returns those that waited for it.
func (d *duplicates) leave(j *job) []*job {
	id := j.delivery.ID
	if d.held[id] != j {
		return nil
	}
	delete(d.held, id)
	if j.done && j.lease.Lost() { // a redelivery may be on its way to us
		d.remember(id)
	}
	for _, duplicate := range j.duplicates {
		duplicate.done = duplicate.done || j.done
	}
	return j.duplicates
}

func (d *duplicates) remember(id string) {
	now := time.Now()
	if now.Sub(d.prunedAt) > rememberFor {
		d.prunedAt = now
		maps.DeleteFunc(d.finished, func(_ string, at time.Time) bool { return now.Sub(at) > rememberFor })
	}
	d.finished[id] = now
}
