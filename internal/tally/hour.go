package tally

import "time"

// An Hour counts the events of each of the last 60 minutes. It is not safe for concurrent use.
type Hour struct {
	slots [60]struct {
		minute int64
		count  int
	}
}

// Add counts an event.
func (h *Hour) Add(now time.Time) {
	minute := now.Unix() / 60
	slot := &h.slots[minute%60]
	if slot.minute != minute {
		slot.minute = minute
		slot.count = 0
	}
	slot.count++
}

// Counts returns the count of each minute, oldest first. The last is the current minute.
func (h *Hour) Counts(now time.Time) (counts [60]int) {
	for _, slot := range h.slots {
		if age := now.Unix()/60 - slot.minute; age >= 0 && age < 60 {
			counts[59-age] = slot.count
		}
	}
	return counts
}
