package subscriber

import (
	"slices"
	"time"
)

const (
	// maxIdleWorkers bounds the goroutines that wait for a job.
	maxIdleWorkers = 4096
	retireEvery    = 5 * time.Second
)

// workers are the goroutines that jobs run in. Waking one takes longer than a
// quick handler, so they are woken one at a time: each wakes the next as it takes
// a job. Slow jobs thus all get a goroutine, and quick ones share a few.
// It is guarded by the dispatcher's lock.
type workers struct {
	ready  []*job // these have a slot, and no goroutine yet
	waking bool   // a goroutine is on its way to them
	idle   []chan struct{}
	closed bool

	retiredAt time.Time
	unneeded  int // how many at the start of idle have had no job since then
}

// runInWorker has work called for a job in another goroutine.
func (d *dispatcher) runInWorker(j *job) {
	d.workers.ready = append(d.workers.ready, j)
	d.wakeWorker()
}

func (d *dispatcher) wakeWorker() {
	w := &d.workers
	if w.waking || len(w.ready) == 0 {
		return
	}
	w.waking = true
	if last := len(w.idle) - 1; last >= 0 {
		w.idle[last] <- struct{}{}
		w.idle = w.idle[:last]
		w.unneeded = min(w.unneeded, last)
		return
	}
	go func() {
		woken := make(chan struct{}, 1)
		d.workOff(woken)
		for range woken { // it is closed to retire this goroutine
			d.workOff(woken)
		}
	}()
}

// workOff runs jobs until none is ready.
func (d *dispatcher) workOff(woken chan struct{}) {
	w := &d.workers
	d.mu.Lock()
	w.waking = false
	for len(w.ready) > 0 {
		j := w.ready[0]
		w.ready[0] = nil
		w.ready = w.ready[1:]
		d.wakeWorker()
		d.mu.Unlock()
		d.work(j)
		d.mu.Lock()
	}
	w.rest(woken)
	d.mu.Unlock()
}

// rest makes the goroutine that reads from woken idle, or ends it if it is not needed.
func (w *workers) rest(woken chan struct{}) {
	if w.closed || len(w.idle) >= maxIdleWorkers {
		close(woken)
		return
	}
	w.idle = append(w.idle, woken)
	if time.Since(w.retiredAt) >= retireEvery {
		w.retire()
	}
}

// retire ends the goroutines that a burst has left behind.
func (w *workers) retire() {
	for _, woken := range w.idle[:w.unneeded] {
		close(woken)
	}
	w.idle = slices.Delete(w.idle, 0, w.unneeded)
	w.unneeded = len(w.idle)
	w.retiredAt = time.Now()
}

func (w *workers) close() {
	for _, woken := range w.idle {
		close(woken)
	}
	w.idle = nil
	w.closed = true
}
