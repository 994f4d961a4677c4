// Package flow is the life of a run, as a state machine with no I/O and no clock.
//
// [Apply] takes a [Run] and an [Event], and returns the next run and its
// [Effects]: how to store it, and what its holder is to do next. Workers claim
// a run, do the [Task] that it asks for, apply the result and commit. Because
// Apply only computes, a worker whose write meets a conflict reads the run again
// and applies the same event to that.
//
// A run goes through up to three phases:
//
//	forward ──▶ done
//	   │ a final failure, or a cancel
//	   ▼
//	 undo ──▶ handler ──▶ failed or cancelled
//
// A failure with nothing to undo and no handler to run, or any final failure in
// the later phases, makes the run dead. A person then resends, skips or cancels it.
//
// Read proceed.go first: it decides what any run does next. events.go has what
// workers report, and commands.go what others ask of a run. codec.go is the stored form.
package flow
