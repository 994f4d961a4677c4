package deadlist

import (
	"cmp"
	"time"
	"unicode/utf8"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/deadletter"
	"github.com/subscriber/subscriber/internal/envelope"
	"github.com/subscriber/subscriber/recipe"
)

// The kinds of entry.
const (
	Message = "message"
	Run     = "run"
)

// An Entry is a dead message or a dead run.
type Entry struct {
	ID        string            `json:"id"`
	Kind      string            `json:"kind"`
	Time      time.Time         `json:"time"` // of its death
	Reason    subscriber.Reason `json:"reason"`
	Cause     string            `json:"cause"`
	Handler   string            `json:"handler,omitempty"` // or the recipe
	Step      string            `json:"step,omitempty"`
	Queue     string            `json:"queue,omitempty"`
	Place     string            `json:"place,omitempty"` // where that queue is, if that is known
	MessageID string            `json:"message_id,omitempty"`
	Attempts  int               `json:"attempts"`
	envelope.Envelope
	Raw string `json:"raw,omitempty"`

	// Size is that of a message's whole body.
	Size int `json:"-"`
	// Foreign means that its queue or recipe is not among the list's own.
	Foreign bool `json:"-"`

	ref deadletter.Ref // of a message
}

// A Position is a place in a list, which is ordered by falling Time and then falling ID.
type Position struct {
	Time time.Time
	ID   string
}

// Position returns the entry's place in a list.
func (e Entry) Position() Position { return Position{Time: e.Time, ID: e.ID} }

func newestFirst(a, b Entry) int { return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(b.ID, a.ID)) }

// briefBody is how much of a body a brief entry has.
const briefBody = 1 << 10

func ofLetter(s deadletter.Summary, whole bool) Entry {
	l := s.Letter
	e := Entry{
		ID: l.ID, Kind: Message, Time: l.Time, Reason: l.Reason, Cause: l.Cause, Handler: l.Handler,
		Queue: l.Queue, Place: l.Place, MessageID: l.MessageID, Attempts: l.Attempts, Size: s.Size, ref: s.Ref(),
	}
	if whole {
		e.Envelope = envelope.Wrap(l.Headers, l.Body)
		e.Raw = string(s.Original().Raw)
		return e
	}
	end := min(len(l.Body), briefBody)
	for end < len(l.Body) && end > briefBody-utf8.UTFMax && !utf8.RuneStart(l.Body[end]) {
		end--
	}
	e.Envelope = envelope.Wrap(nil, l.Body[:end])
	return e
}

func ofRun(s recipe.Status) Entry {
	return Entry{
		ID: s.ID, Kind: Run, Time: s.Changed, Reason: s.Reason, Cause: s.Cause, Handler: s.Recipe, Step: s.Step,
		Attempts: s.Attempts, Envelope: envelope.Wrap(map[string]string{"correlation-id": s.CorrelationID}, s.Message),
	}
}
