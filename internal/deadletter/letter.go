// Package deadletter keeps the messages that could not be handled: in a store, on a queue, or both.
// It also lists, resends and purges those in a store.
package deadletter

import (
	"time"

	"github.com/subscriber/subscriber/queue"
)

// A Reason says why something became a dead letter.
type Reason string

// The reasons.
const (
	Unmatched     Reason = "unmatched"
	Undecodable   Reason = "undecodable"
	Rejected      Reason = "rejected"
	Exhausted     Reason = "exhausted"
	Expired       Reason = "expired"       // its queue would have dropped it before its next attempt
	Undeliverable Reason = "undeliverable" // a response that its queue would not take
)

// A Letter is the copy of a message that could not be handled.
type Letter struct {
	ID        string
	Time      time.Time
	Reason    Reason
	Cause     string
	Handler   string // "" if none matched
	Queue     string
	Place     string // where that queue is, if that is known
	MessageID string
	Attempts  int
	queue.Message
	Raw []byte // the message as its queue stored it, if that is known and not very large
}

// How dead letters are found in a store.
const (
	kind     = "letter"
	state    = "dead"
	idPrefix = "letter:"
)
