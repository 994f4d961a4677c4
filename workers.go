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

// workers reuses the goroutines that jobs run in, since a new one must first
// grow its stack, which takes longer than a quick handler. It is guarded by the dispatcher's lock.
type workers struct {
	idle   []chan *job
	closed bool

	retiredAt time.Time
	unneeded  int // how many at the start of idle have had no job since then
}

// runInWorker has work called for a job in another goroutine.
func (d *dispatcher) runInWorker(j *job) {
	w := &d.workers
	if last := len(w.idle) - 1; last >= 0 {
		w.idle[last] <- j
		w.idle = w.idle[:last]
		w.unneeded = min(w.unneeded, last)
		return
	}
	next := make(chan *job, 1)
	next <- j
	go func() {
		for j := range next {
			d.work(j, next)
		}
	}()
}

// rest takes back the goroutine that reads from next.
func (w *workers) rest(next chan *job) {
	if w.closed || len(w.idle) >= maxIdleWorkers {
		close(next)
		return
	}
	w.idle = append(w.idle, next)
	if time.Since(w.retiredAt) >= retireEvery {
		w.retire()
	}
}

// retire ends the goroutines that a burst has left behind.
func (w *workers) retire() {
	for _, next := range w.idle[:w.unneeded] {
		close(next)
	}
	w.idle = slices.Delete(w.idle, 0, w.unneeded)
	w.unneeded = len(w.idle)
	w.retiredAt = time.Now()
}

func (w *workers) close() {
	for _, next := range w.idle {
		close(next)
	}
	w.idle = nil
	w.closed = true
}
