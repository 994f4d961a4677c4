package subscriber

import (
	"errors"
	"fmt"

	"github.com/subscriber/subscriber/internal/header"
)

// match finds the job's handler, and its key.
func (j *job) match() {
	if j.delivery.Err != nil {
		j.refuse(ReasonUndecodable, j.delivery.Err)
		return
	}
	e, err := j.source.find(j.delivery.Message)
	if err != nil {
		j.refuse(ReasonUnmatched, err)
		return
	}
	j.assign(e.route, e.handler)
	received := j.origin == &j.source.requests
	if !received || j.source.backlog == nil { // only a message that may yet be moved needs its key
		return
	}
	j.forBacklog = e.handler.alwaysMoves(j.source)
	j.key, err = e.handler.keyOf(j.delivery.Message)
	if err != nil {
		j.refuse(ReasonRejected, err)
		j.unmatched.respond = e.handler.respond
		j.unmatched.handler = e.handler.name
	}
}

// matchLine is match for a message from the backlog, which stays with its handler if that still exists.
func (j *job) matchLine(line string) {
	for _, e := range *j.source.table.Load() {
		if e.handler.line == line && j.delivery.Err == nil {
			j.assign(e.route, e.handler)
			return
		}
	}
	j.match()
}

func (j *job) assign(r *route, h *handler) {
	j.route = r
	j.handler = h
	j.forBacklog = false
	j.key = ""
}

// refuse assigns a job to the lane of unmatched messages, which makes it a dead letter.
func (j *job) refuse(reason Reason, cause error) {
	j.assign(j.source.unmatched, j.dispatcher.unmatched.handler)
	j.unmatched = verdict{dead: reason, err: cause}
}

// find returns the first handler that matches a message.
func (src *source) find(m Message) (_ tableEntry, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("a matcher panicked: %v", p)
		}
	}()
	table := *src.table.Load()
	for _, e := range table {
		if !e.handler.match.Matches(m) {
			continue
		}
		if !header.RespondedBy(m.Headers, e.handler.name) {
			return e, nil
		}
		err = fmt.Errorf("the message is a response of handler %q, routed back to it", e.handler.name)
	}
	if err != nil {
		return tableEntry{}, err
	}
	for _, e := range table {
		if hint := e.handler.match.caseHint(m); hint != "" {
			return tableEntry{}, fmt.Errorf("no handler matches the message; handler %q %s", e.handler.name, hint)
		}
	}
	return tableEntry{}, errors.New("no handler matches the message")
}

// hasKey reports whether a message goes to a handler that has keys.
func (src *source) hasKey(m Message) bool {
	e, err := src.find(m)
	return err == nil && e.handler.key != nil
}
