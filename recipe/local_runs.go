package recipe

import (
	"slices"
	"sync"

	"github.com/subscriber/subscriber/internal/flow"
)

// localRuns knows the runs that this process holds, and who waits for which run.
type localRuns struct {
	mu      sync.Mutex
	workers map[string]*worker
	waiters map[string][]chan *flow.Run
}

// hold notes the worker of a run that has not ended.
func (l *localRuns) hold(id string, w *worker) {
	if !w.run.State.Live() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.workers == nil {
		l.workers = map[string]*worker{}
	}
	l.workers[id] = w
}

func (l *localRuns) release(id string, w *worker) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.workers[id] == w {
		delete(l.workers, id)
	}
}

func (l *localRuns) holder(id string) *worker {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.workers[id]
}

func (l *localRuns) atWork(id string) bool { return l.holder(id) != nil }

func (l *localRuns) watch(id string) chan *flow.Run {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiters == nil {
		l.waiters = map[string][]chan *flow.Run{}
	}
	ended := make(chan *flow.Run, 1)
	l.waiters[id] = append(l.waiters[id], ended)
	return ended
}

func (l *localRuns) unwatch(id string, ended chan *flow.Run) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiters[id] = slices.DeleteFunc(l.waiters[id], func(c chan *flow.Run) bool { return c == ended })
	if len(l.waiters[id]) == 0 {
		delete(l.waiters, id)
	}
}

// ended tells those who wait for a run.
func (l *localRuns) ended(run *flow.Run) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, waiter := range l.waiters[run.ID] {
		waiter <- new(*run)
	}
	delete(l.waiters, run.ID)
	delete(l.workers, run.ID)
}
