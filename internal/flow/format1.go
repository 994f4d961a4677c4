package flow

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// In store format 1 a run's data has a line each for its metadata, step names,
// input and data, and then one for each attempt. A store's migration leaves that
// as it is. The run takes the present form at its next write.
type format1Head struct {
	Correlation string            `json:"correlation"`
	Trace       map[string]string `json:"trace"`
	ParentID    string            `json:"parent"`
	Origin      string            `json:"origin"`
	Reply       *Reply            `json:"reply"`
	Cursor      int               `json:"cursor"` // in bytes of the line of names
	Failure     string            `json:"failure"`
	Handler     string            `json:"handler"`
	Fanout      *Fanout           `json:"fanout"`
	Families    []Family          `json:"families"`
	Cause       string            `json:"cause"`
	ExitCode    int               `json:"exit_code"`
	Reason      Reason            `json:"reason"`
	Publish     bool              `json:"publish"`
}

func (r *Run) readFormat1(data []byte) error {
	lines := bytes.SplitN(data, []byte("\n"), 5)
	if len(lines) < 5 {
		return errDamaged
	}
	var old format1Head
	if err := json.Unmarshal(lines[0], &old); err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	names := lines[1]
	if old.Cursor < 0 || old.Cursor > len(names) {
		return errDamaged
	}
	r.Head = Head{
		Correlation: old.Correlation, Trace: old.Trace, ParentID: old.ParentID, Origin: old.Origin,
		Cursor: bytes.Count(names[:old.Cursor], []byte("/")), Families: old.Families, Failure: old.Failure,
		Cause: old.Cause, ExitCode: old.ExitCode, Reason: old.Reason, Publish: old.Publish,
	}
	r.Fanout = old.Fanout
	r.HasPages = old.Fanout != nil
	switch {
	case old.Handler != "":
		r.Phase = Handling
		r.Step = old.Handler
	case old.Fanout != nil:
		r.Cursor-- // format 1 passed a step before its children began
	}
	if r.Phase == Handling && !r.State.Final() {
		r.Ending = Failed
	}
	// Format 1 checked the input at each attempt of the first step.
	r.Unchecked = !r.State.Final() && r.Phase == Forward && old.Cursor == 0
	r.TellParent = r.State.Final() && r.Family != "" && r.Queue != ""
	r.Considered = r.Used() > 0
	r.Spent = r.Used()

	r.record(Entry{Kind: InputGiven, Output: lines[2]})
	r.record(Entry{Kind: DataGiven, Output: lines[3]})
	if old.Reply != nil {
		r.record(Entry{Kind: ReplyAsked, Step: old.Reply.Queue, Output: encodeHeaders(old.Reply.Headers)})
		r.Reply = old.Reply
		r.Answer = true
	}
	var steps []PlannedStep
	for name := range strings.FieldsFuncSeq(string(names), func(c rune) bool { return c == '/' }) {
		steps = append(steps, PlannedStep{Name: name})
	}
	if r.Cursor < 0 {
		return errDamaged
	}
	r.setPlan(newPlan(steps, nil, nil))
	return r.readFormat1History(lines[4])
}

func (r *Run) readFormat1History(history []byte) error {
	for line := range bytes.Lines(history) {
		var a Attempt
		if err := json.Unmarshal(line, &a); err != nil {
			return fmt.Errorf("%w: %w", errDamaged, err)
		}
		if a.Error != "" {
			r.Failures = append(r.Failures, a)
		} else {
			r.record(Entry{Kind: StepDone, Step: a.Step, Attempt: a.Number, At: a.Start, Took: time.Duration(a.Took)})
		}
	}
	return nil
}
