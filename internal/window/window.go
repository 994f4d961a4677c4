// Package window decides how many messages to ask a queue for, and when.
package window

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/internal/tally"
	"github.com/subscriber/subscriber/queue"
)

const (
	// QuickestPoll is the shortest pause between two polls of an empty queue.
	QuickestPoll = 10 * time.Millisecond
	// maxWidth bounds the receives in flight, and the messages asked for in one.
	maxWidth = 1000
	// A receive that waits and takes longer than this has found the queue empty.
	idleAfter = 250 * time.Millisecond
)

// A Window has a width that starts at one, grows by one for each message that
// finds room, and halves when the queue is empty. A polled queue gets that many
// calls at once; any other, one call for that many. It is not safe for concurrent use.
type Window struct {
	polled   bool
	interval time.Duration

	width     int
	issued    int   // receives so far, which numbers them
	inFlight  []int // in rising order
	roundTrip time.Duration

	lastActive time.Time
	notBefore  time.Time
	failures   int
}

// New returns a window. interval is the longest pause between polls, and 1s if it is 0.
func New(polled bool, interval time.Duration) *Window {
	return &Window{polled: polled, interval: cmp.Or(max(interval, 0), time.Second), width: 1, lastActive: time.Now()}
}

// Want returns how many messages the next receive should ask for, or 0 for none now.
func (w *Window) Want(room int) int {
	n := max(min(w.width, room), 1)
	switch {
	case w.polled && len(w.inFlight) < n:
		return 1
	case len(w.inFlight) == 0:
		return n
	}
	return 0
}

// NotBefore returns when the pause after an empty or failed receive ends.
func (w *Window) NotBefore() time.Time { return w.notBefore }

// RoundTrip returns how long a receive takes when the queue has messages.
func (w *Window) RoundTrip() time.Duration { return w.roundTrip }

// InFlight counts the receives that have not returned.
func (w *Window) InFlight() int { return len(w.inFlight) }

// Begin notes a new receive, and returns its number.
func (w *Window) Begin() int {
	w.issued++
	w.inFlight = append(w.inFlight, w.issued)
	return w.issued
}

// Latest returns the number of the receive that began last.
func (w *Window) Latest() int { return w.issued }

// Returned reports whether every receive up to this one has returned.
func (w *Window) Returned(receive int) bool { return len(w.inFlight) == 0 || w.inFlight[0] > receive }

// End notes that a receive has returned with so many messages.
func (w *Window) End(receive, got int, took time.Duration, err error) {
	i, _ := slices.BinarySearch(w.inFlight, receive)
	w.inFlight = slices.Delete(w.inFlight, i, i+1)
	now := time.Now()
	if err == nil {
		w.failures = 0
	}
	switch {
	case errors.Is(err, queue.ErrThrottled) && w.width > 1: // the queue's pacer slows the calls
		w.width--
	case err != nil:
		w.failures++
		w.narrow(now, retry.Policy{Backoff: 100 * time.Millisecond, MaxBackoff: max(w.interval, time.Second)}.Delay(w.failures))
	case got == 0 && w.polled:
		// Someone who has just sent a message is likely to send another.
		w.narrow(now, min(max(now.Sub(w.lastActive)/4, QuickestPoll), w.interval))
	case !w.polled && (got == 0 || took > idleAfter):
		w.width = max(got, 1)
	default:
		w.lastActive = now
		w.notBefore = time.Time{}
		w.roundTrip = tally.Average(w.roundTrip, took)
	}
}

func (w *Window) narrow(now time.Time, pause time.Duration) {
	w.width = max(w.width/2, 1)
	if w.width == 1 {
		w.notBefore = now.Add(pause)
	}
}

// Fit adjusts the width to whether a message found room with its handler.
func (w *Window) Fit(room bool) {
	if room {
		w.width = min(w.width+1, maxWidth)
	} else {
		w.width = max(w.width-1, 1)
	}
}

// Clamp keeps the width from growing far past what the handlers could use.
func (w *Window) Clamp(slots int) { w.width = max(min(w.width, 2*slots), 1) }
