package subscriber

import (
	"errors"
	"slices"
	"time"
)

const (
	// maxWidth bounds the receives in flight, and the messages asked for in one.
	maxWidth     = 1000
	quickestPoll = 10 * time.Millisecond
	// A receive that waits and takes longer than this has found the queue empty.
	idleAfter = 250 * time.Millisecond
)

// A window decides how many messages to ask for, and when. It starts at one,
// grows by one for each message that finds room, and halves when the queue is
// empty. A polled queue gets that many calls at once; any other, one call for that many.
type window struct {
	polled   bool
	interval time.Duration

	width     int
	issued    int   // receives so far, which numbers them
	inFlight  []int // in rising order
	roundTrip time.Duration

	lastActive, notBefore time.Time
	failures              int
}

// want returns how many messages the next receive should ask for, or 0 for none now.
func (w *window) want(room int) int {
	n := max(min(w.width, room), 1)
	switch {
	case w.polled && len(w.inFlight) < n:
		return 1
	case len(w.inFlight) == 0:
		return n
	}
	return 0
}

func (w *window) issue() int {
	w.issued++
	w.inFlight = append(w.inFlight, w.issued)
	return w.issued
}

// landed reports whether every receive up to this one has returned.
func (w *window) landed(receive int) bool { return len(w.inFlight) == 0 || w.inFlight[0] > receive }

func (w *window) land(receive, got int, took time.Duration, err error) {
	i, _ := slices.BinarySearch(w.inFlight, receive)
	w.inFlight = slices.Delete(w.inFlight, i, i+1)
	now := time.Now()
	switch {
	case errors.Is(err, ErrThrottled) && w.width > 1: // the pacer's business
		w.width--
	case err != nil:
		w.failures++
		w.narrow(now, Retry{Backoff: 100 * time.Millisecond, MaxBackoff: max(w.interval, time.Second)}.Delay(w.failures, nil))
	case got == 0 && w.polled:
		// Someone who has just sent a message is likely to send another.
		w.failures = 0
		w.narrow(now, min(max(now.Sub(w.lastActive)/4, quickestPoll), w.interval))
	case !w.polled && (got == 0 || took > idleAfter):
		w.failures, w.width = 0, max(got, 1)
	default:
		w.failures, w.lastActive, w.notBefore = 0, now, time.Time{}
		w.roundTrip = average(w.roundTrip, took)
	}
}

func (w *window) narrow(now time.Time, pause time.Duration) {
	if w.width = max(w.width/2, 1); w.width == 1 {
		w.notBefore = now.Add(pause)
	}
}

// fit adjusts the width to whether a message found room with its handler.
func (w *window) fit(room bool) {
	if room {
		w.width = min(w.width+1, maxWidth)
	} else {
		w.width = max(w.width-1, 1)
	}
}

// clamp keeps the width from growing past what was ever used of it.
func (w *window) clamp(room int) { w.width = max(min(w.width, 2*room), 1) }
