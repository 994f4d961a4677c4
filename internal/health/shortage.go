package health

import (
	"fmt"
	"sync/atomic"
	"time"
)

// shortageLasts is how long a shortage counts after its latest sign. Work that
// meets one is tried again well within that, and so renews it.
const shortageLasts = 5 * time.Second

// A Shortage remembers that this process lately lacked descriptors, processes,
// memory or disk. The zero value has lacked nothing.
type Shortage struct{ latest atomic.Pointer[outage] }

// Report notes a sign of a shortage, and reports whether it is the first of a new one.
func (s *Shortage) Report(err error) (first bool) {
	previous := s.latest.Swap(&outage{since: time.Now(), err: err})
	return previous == nil || time.Since(previous.since) >= shortageLasts
}

// Err returns an error while the shortage lasts.
func (s *Shortage) Err() error {
	if o := s.latest.Load(); o != nil && time.Since(o.since) < shortageLasts {
		return fmt.Errorf("work is slowed by a shortage of resources: %w", o.err)
	}
	return nil
}
