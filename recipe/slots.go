package recipe

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/store"
)

// slots is this process's share of one of the store's queues: how many of its runs it may hold.
type slots struct {
	ask  store.Ask // the queue and its limits
	size int
	// topPriority is the highest priority among the runs that the last claim left waiting.
	topPriority atomic.Int32
	// In a visit to an undeclared queue, movedOn says that a run has left it for another.
	visiting bool
	movedOn  atomic.Bool

	mu      sync.Mutex
	taken   int
	backlog bool // runs are due that no claim has taken
}

func newSlots(queue string, size int, limit Limit) *slots {
	s := &slots{size: size, ask: store.Ask{Queue: queue, Concurrency: limit.Concurrency}}
	if limit.Rate > 0 {
		s.ask.Interval = time.Duration(float64(time.Second) / float64(limit.Rate))
	}
	return s
}

// reserve takes free slots for a claim. Without a known backlog it takes only a
// few, so that runs which start meanwhile find room.
func (s *slots) reserve() store.Ask {
	const few = 16
	s.mu.Lock()
	defer s.mu.Unlock()
	ask := s.ask
	ask.Max = max(min(s.size-s.taken, store.MaxBatch), 0)
	if !s.backlog {
		ask.Max = min(ask.Max, few)
	}
	s.taken += ask.Max
	return ask
}

// settle notes how a claim went: how many slots it had reserved, how many runs it brought, and what it left.
func (s *slots) settle(reserved, got int, next store.Next, queued bool) (backlog, free bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken += got - reserved
	s.backlog = queued && next.In <= 0
	s.topPriority.Store(int32(next.Priority))
	return s.backlog, s.taken < s.size
}

// takeUnclaimed takes a slot for a run that is created as held, if that passes no limit and no other run.
func (s *slots) takeUnclaimed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ask.Limited() || s.backlog || s.taken >= s.size {
		return false
	}
	s.taken++
	return true
}

// free gives a slot back, and reports whether a run may be waiting for it.
func (s *slots) free() (wanted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken--
	return s.backlog || s.visiting || s.taken == s.size-1
}

// letsStay reports whether a run may keep its slot for its next step.
func (s *slots) letsStay(priority int) bool {
	return !s.ask.Limited() && priority >= int(s.topPriority.Load())
}
