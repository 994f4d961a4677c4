// Package tally counts recent events.
package tally

import "time"

// Slots is how many intervals a Tally remembers.
const Slots = 10

// A Tally counts the events of the last Slots intervals. It is not safe for concurrent use.
type Tally struct {
	Interval time.Duration
	slots    [Slots]struct{ tick, count int64 }
}

// Add counts an event.
func (t *Tally) Add(now time.Time) {
	tick := now.UnixNano() / int64(t.Interval)
	slot := &t.slots[tick%Slots]
	if slot.tick != tick {
		slot.tick = tick
		slot.count = 0
	}
	slot.count++
}

// Rate returns the events per second over the last n intervals, the current one included.
func (t *Tally) Rate(now time.Time, n int) float64 {
	tick, sum := now.UnixNano()/int64(t.Interval), int64(0)
	for _, slot := range t.slots {
		if slot.tick > tick-int64(n) {
			sum += slot.count
		}
	}
	span := time.Duration(n-1)*t.Interval + time.Duration(now.UnixNano()%int64(t.Interval))
	return float64(sum) / span.Seconds()
}
