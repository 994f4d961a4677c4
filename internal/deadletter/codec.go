package deadletter

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/subscriber/subscriber/internal/envelope"
	"github.com/subscriber/subscriber/internal/header"
	"github.com/subscriber/subscriber/internal/search"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

// A letter's record has as its data one line of JSON, and after it the start of
// the body. If that is not all of the letter, the record's log has one entry of
// the same form with the rest: all headers, the whole body, and then Raw. So a
// list reads a few KB for each letter, however large they are.
//
// Store format 1 kept everything in the line of JSON.
type stored struct {
	Reason        Reason                 `json:"reason,omitempty"`
	Cause         string                 `json:"cause,omitempty"`
	Queue         string                 `json:"queue,omitempty"`
	Place         string                 `json:"place,omitempty"`
	MessageID     string                 `json:"message_id,omitempty"`
	Headers       map[string]string      `json:"headers,omitempty"`
	BinaryHeaders envelope.BinaryHeaders `json:"binary_headers,omitempty"`
	Size          int                    `json:"size,omitempty"`     // of the whole body
	LogSize       int                    `json:"log_size,omitempty"` // 0 if there is no log
	Cut           bool                   `json:"cut,omitempty"`      // the data lacks the headers, or the end of the body

	Format1Body []byte `json:"body,omitempty"`
	Format1Raw  []byte `json:"raw,omitempty"`
}

// inline is how many bytes of the body, and of the headers, a record's data may have.
const inline = 2 << 10

// A Summary is a letter as far as it has been read.
type Summary struct {
	// Letter has no Raw unless it was read whole. The Body of an undecodable one is its raw content.
	Letter Letter
	// Cut means that the Letter may lack its headers and the end of its body.
	Cut  bool
	Size int // of the whole body

	weight int // the bytes that reading it whole takes
}

// encode returns the write that creates a letter's record.
func encode(l Letter) store.Write {
	body, raw := l.Body, l.Raw
	if l.Reason == Undecodable {
		body, raw = l.Raw, nil
	}
	whole := stored{Size: len(body)}
	whole.Headers, whole.BinaryHeaders = envelope.SplitHeaders(l.Headers)
	brief := stored{Reason: l.Reason, Cause: l.Cause, Queue: l.Queue, Place: l.Place, MessageID: l.MessageID, Size: len(body), Cut: len(body) > inline}
	if header.Size(l.Headers) <= inline {
		brief.Headers, brief.BinaryHeaders = whole.Headers, whole.BinaryHeaders
	} else {
		brief.Cut = true
	}
	w := store.Write{Record: store.Record{ID: idPrefix + l.ID, Kind: kind, State: state, Name: l.Handler, Attempts: l.Attempts}}
	if brief.Cut || len(raw) > 0 {
		w.Append = join(whole, body, raw)
		brief.LogSize = len(w.Append)
	}
	w.Data = join(brief, body[:min(len(body), inline)], nil)
	return w
}

func join(s stored, body, raw []byte) []byte {
	line, _ := json.Marshal(s) // strings and bytes always encode
	return bytes.Join([][]byte{line, []byte("\n"), body, raw}, nil)
}

func split(data []byte) (s stored, rest []byte, err error) {
	line, rest, _ := bytes.Cut(data, []byte("\n"))
	err = json.Unmarshal(line, &s)
	return s, rest, err
}

func inFormat1(r store.Record) bool { return bytes.IndexByte(r.Data, '\n') < 0 }

// mayMention rules most records out of a search without decoding them.
func mayMention(r store.Record, query search.Query) bool {
	hidesText := inFormat1(r) || bytes.Contains(r.Data, []byte(`"cut":`)) || bytes.Contains(r.Data, []byte(`"binary_headers":`))
	return hidesText || query.In(r.Data) || query.InAny(r.ID)
}

// decode reads a record, with its log or without.
func decode(r store.Record) (Summary, error) {
	s, body, err := split(r.Data)
	if err != nil {
		return Summary{}, fmt.Errorf("%s is damaged: %w", r.ID, err)
	}
	summary := Summary{Cut: s.Cut, weight: len(r.Data) + s.LogSize, Letter: Letter{
		ID: strings.TrimPrefix(r.ID, idPrefix), Time: r.Changed, Handler: r.Name, Attempts: r.Attempts,
		Reason: s.Reason, Cause: s.Cause, Queue: s.Queue, Place: s.Place, MessageID: s.MessageID,
	}}
	var raw []byte
	switch {
	case len(r.Log) > 0:
		var rest []byte
		s, rest, err = split(r.Log[0])
		if err != nil || s.Size < 0 || s.Size > len(rest) {
			return Summary{}, fmt.Errorf("the log of %s is damaged", r.ID)
		}
		body, raw = rest[:s.Size:s.Size], rest[s.Size:]
		summary.Cut = false
	case s.Reason == Undecodable && s.Format1Raw != nil:
		body = s.Format1Raw
	case s.Format1Body != nil || s.Format1Raw != nil:
		body, raw = s.Format1Body, s.Format1Raw
	}
	summary.Size = cmp.Or(s.Size, len(body))
	summary.Letter.Message = queue.Message{Headers: s.BinaryHeaders.AddTo(s.Headers), Body: body}
	if len(raw) > 0 {
		summary.Letter.Raw = raw
	}
	return summary, nil
}

// Original returns the letter as it was kept, of a summary that was read whole.
func (s Summary) Original() Letter {
	l := s.Letter
	if l.Reason == Undecodable {
		l.Body, l.Raw = nil, l.Body
	}
	return l
}
