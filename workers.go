package subscriber

// maxIdleWorkers bounds the goroutines that wait for a job.
const maxIdleWorkers = 4096

// workers reuses the goroutines that jobs run in, since a new one must first
// grow its stack, which takes longer than a quick handler. It is guarded by the dispatcher's lock.
type workers struct {
	idle   []chan *job
	closed bool
}

// runInWorker has work called for a job in another goroutine.
func (d *dispatcher) runInWorker(j *job) {
	w := &d.workers
	if last := len(w.idle) - 1; last >= 0 {
		w.idle[last] <- j
		w.idle = w.idle[:last]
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
}

func (w *workers) close() {
	for _, next := range w.idle {
		close(next)
	}
	w.idle = nil
	w.closed = true
}
