package recipe

import (
	"context"
	"time"

	"github.com/subscriber/subscriber/internal/drain"
	"github.com/subscriber/subscriber/internal/proc"
)

// drain waits for the workers, and ends them when the time is up.
func (s *shift) drain() {
	s.stop()
	s.mu.Lock() // after this, occupy sees the stop
	delete(s.shifts, s)
	s.mu.Unlock()
	defer s.chores.Wait()
	defer s.stopWriting()
	defer s.stopStepping(errAborted)

	var longest time.Duration
	s.eachStep(func(_ *Recipe, step *StepSpec) { longest = max(longest, step.timeout) })
	patience, cancel := context.WithTimeout(s.aborted, drain.Timeout(s.rt.Settings.ShutdownTimeout, longest))
	defer cancel()
	if s.await(patience) && s.tell(patience) {
		return
	}
	s.rt.Log.Warn("shutdown cut short; unfinished steps will run again")
	s.stopStepping(errAborted)
	last, cancel := context.WithTimeout(context.Background(), proc.Grace+2*time.Second)
	defer cancel()
	s.await(last) // a step that ignores its context is left behind
}

// tell publishes for the runs that ended during the drain. An outage is not waited out.
func (s *shift) tell(ctx context.Context) (drained bool) {
	for _, queue := range []string{replyLane, deadLane} {
		s.mu.Lock()
		l := s.lanes[queue]
		s.mu.Unlock()
		for start := time.Now(); s.telling.Load() && time.Since(start) < time.Second; {
			if n, _ := s.claim(queue, l); n == 0 {
				break
			} else if !s.await(ctx) {
				return false
			}
		}
	}
	return true
}

func (s *shift) await(ctx context.Context) bool {
	for s.busy.Load() > 0 && ctx.Err() == nil {
		s.idle.Sleep(ctx, time.Hour)
	}
	return s.busy.Load() == 0
}
