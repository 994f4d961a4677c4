package command

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/subscriber/subscriber/internal/attempt"
	"github.com/subscriber/subscriber/internal/envelope"
	"github.com/subscriber/subscriber/internal/header"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/queue"
)

// recentIDs gives a worker's questions their ids.
type recentIDs struct {
	seed   maphash.Seed
	hashes [256]uint64
	asked  int
}

// next returns the message's ID, with a suffix if the worker has had it lately, as with a
// retry or another step of a run. A late line about the earlier question then answers nothing.
func (r *recentIDs) next(messageID string) string {
	hash := maphash.String(r.seed, messageID)
	repeated := slices.Contains(r.hashes[:], hash)
	r.hashes[r.asked%len(r.hashes)] = hash
	r.asked++
	// The ID must be valid UTF-8, or JSON would change it and the answer would not match.
	id := string([]rune(messageID))
	if repeated || id != messageID {
		return fmt.Sprintf("%s#%d", id, r.asked)
	}
	return id
}

func encodeQuestion(ctx context.Context, id string, in *attempt.Input) []byte {
	line, _ := json.Marshal(struct { // strings always encode
		ID      string            `json:"id"`
		Headers map[string]string `json:"headers"`
		envelope.Envelope
		Env map[string]string `json:"env"`
	}{id, header.Clone(in.Message.Headers), envelope.Wrap(nil, in.Message.Body), in.Variables(ctx)})
	return append(line, '\n')
}

// A likeness is how near a line comes to being the answer.
type likeness int

const (
	noID likeness = iota
	otherID
	onlyID // the right one, with neither a body nor an error
	isAnswer
)

// describe says what was wrong with the lines that came in place of an answer.
func (l likeness) describe() string {
	switch l {
	case noID:
		return `the persistent command printed no line with an "id": an answer is one line of JSON that echoes the request's "id"`
	case otherID:
		return `the persistent command printed no line with this request's "id"`
	default:
		return `the persistent command's lines with this "id" had neither "body" nor "error"`
	}
}

// An answer is a line of a worker. Its fields are raw, since a log line can have the same keys with any types.
type answer struct {
	ID       json.RawMessage `json:"id"`
	Headers  json.RawMessage `json:"headers"`
	Body     json.RawMessage `json:"body"`
	Encoding json.RawMessage `json:"body_encoding"`
	Error    json.RawMessage `json:"error"`
	ExitCode json.RawMessage `json:"exit_code"`
}

func parseLine(line []byte, id string) (*answer, likeness) {
	a := new(answer)
	if json.Unmarshal(line, a) != nil || a.ID == nil {
		return nil, noID
	}
	var echoed string
	switch {
	case json.Unmarshal(a.ID, &echoed) != nil || echoed != id:
		return nil, otherID
	case a.Body == nil && !a.failed():
		return nil, onlyID
	}
	return a, isAnswer
}

func (a *answer) failed() bool { return a.Error != nil && string(a.Error) != "null" }

// field decodes a field, if the answer has it.
func field[T any](name string, value json.RawMessage, into *T) error {
	if value == nil {
		return nil
	}
	if err := json.Unmarshal(value, into); err != nil {
		return brokeProtocol(fmt.Errorf("%q: %w", name, err))
	}
	return nil
}

func brokeProtocol(err error) error {
	return &outcome.ExitError{Code: -1, Cause: fmt.Errorf("the persistent command's answer is not valid: %w", err)}
}

// textOf returns a JSON string's text. Any other JSON value stands for itself.
func textOf(value json.RawMessage) (s string, isString bool) {
	if json.Unmarshal(value, &s) != nil {
		return string(value), false
	}
	return s, true
}

// result returns the answer's message, or its failure with mask applied.
func (a *answer) result(mask func(string) string) (queue.Message, error) {
	if a.failed() {
		code := 0
		if err := field("exit_code", a.ExitCode, &code); err != nil {
			return queue.Message{}, err
		}
		why, _ := textOf(a.Error)
		return queue.Message{}, &outcome.ExitError{Code: cmp.Or(code, 1), Stderr: text.Tail(mask(why), attempt.TailSize)}
	}
	var result queue.Message
	var content envelope.Envelope
	if err := cmp.Or(field("headers", a.Headers, &result.Headers), field("body_encoding", a.Encoding, &content.Encoding)); err != nil {
		return queue.Message{}, err
	}
	body, isString := textOf(a.Body)
	if !isString {
		content.Encoding = ""
	}
	content.Body = &body
	decoded, err := content.Bytes()
	if err != nil {
		return queue.Message{}, brokeProtocol(err)
	}
	result.Body = decoded
	return result, nil
}
