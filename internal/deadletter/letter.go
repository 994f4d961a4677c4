// Package deadletter keeps the messages that could not be handled: in a store, on a queue, or both.
package deadletter

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/envelope"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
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
	Kind     = "letter"
	State    = "dead"
	IDPrefix = "letter:"
)

// stored is the data of a letter's record.
type stored struct {
	Reason        Reason                 `json:"reason"`
	Cause         string                 `json:"cause"`
	Queue         string                 `json:"queue"`
	Place         string                 `json:"place,omitempty"`
	MessageID     string                 `json:"message_id"`
	Headers       map[string]string      `json:"headers,omitempty"`
	BinaryHeaders envelope.BinaryHeaders `json:"binary_headers,omitempty"`
	Body          []byte                 `json:"body,omitempty"`
	Raw           []byte                 `json:"raw,omitempty"`
}

// Encode returns a letter as a new record.
func Encode(l Letter) store.Record {
	s := stored{Reason: l.Reason, Cause: l.Cause, Queue: l.Queue, Place: l.Place, MessageID: l.MessageID, Body: l.Body, Raw: l.Raw}
	s.Headers, s.BinaryHeaders = envelope.SplitHeaders(l.Headers)
	data, _ := json.Marshal(s) // strings and bytes always encode
	return store.Record{ID: IDPrefix + l.ID, Kind: Kind, State: State, Name: l.Handler, Attempts: l.Attempts, Data: data}
}

// Decode returns the letter in a record.
func Decode(r store.Record) (Letter, error) {
	var s stored
	if err := json.Unmarshal(r.Data, &s); err != nil {
		return Letter{}, fmt.Errorf("read %s: %w", r.ID, err)
	}
	return Letter{
		ID: strings.TrimPrefix(r.ID, IDPrefix), Time: r.Created, Handler: r.Name, Attempts: r.Attempts,
		Reason: s.Reason, Cause: s.Cause, Queue: s.Queue, Place: s.Place, MessageID: s.MessageID, Raw: s.Raw,
		Message: queue.Message{Headers: s.BinaryHeaders.AddTo(s.Headers), Body: s.Body},
	}, nil
}
