package recipe

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/store"
)

// A run is one record. Its data has a line each for meta, plan, input and data,
// and then a line for each attempt. A worker parses only the first.
const (
	kindRun   = "run"
	runPrefix = "run:"

	// A run that is due for a step is in the queue lanePrefix + the step's queue.
	lanePrefix = "run:"
	// One that is due for fanning out, joining or tidying is in this, which no limit holds back.
	controlLane = lanePrefix
	// These two are apart, so that a queue which is down holds up nothing else.
	replyLane, deadLane = lanePrefix + "/reply", lanePrefix + "/dead"
	// One that has ended waits here to be purged, unless it goes with its parent.
	expiryLane = "expiry"
	retention  = 14*24*time.Hour + time.Hour

	maxHistory = 32 << 10
)

var newline = []byte("\n")

type run struct {
	store.Record
	meta
	plan    []byte // step names: those done, the current one, and those to come
	input   []byte
	data    []byte // entries, without the list's brackets
	history []byte
}

type meta struct {
	Correlation string            `json:"correlation"`
	Trace       map[string]string `json:"trace,omitempty"`
	ParentID    string            `json:"parent,omitempty"`
	Origin      string            `json:"origin,omitempty"` // the message or the run that started it
	Reply       *reply            `json:"reply,omitempty"`  // nil once answered

	// Planned is when the youngest process that has shaped the plan was started.
	Planned int64 `json:"planned"`
	// Cursor is where the current step's name begins in the plan.
	Cursor int `json:"cursor,omitempty"`
	// After an unrecoverable Failure, Handler runs in place of the plan's rest.
	Failure   string `json:"failure,omitempty"`
	Handler   string `json:"handler,omitempty"`
	Recovered bool   `json:"recovered,omitempty"`

	Fanout   *fanout  `json:"fanout,omitempty"`
	Families []family `json:"families,omitempty"`

	Cause    string            `json:"cause,omitempty"` // of the last failure
	ExitCode int               `json:"exit_code,omitempty"`
	Reason   subscriber.Reason `json:"reason,omitempty"`
	Publish  bool              `json:"publish,omitempty"` // to the dead-letter queue, still
	Unknown  time.Time         `json:"unknown,omitzero"`  // since when no worker has known what to do
}

type reply struct {
	Queue   string            `json:"queue"`
	Headers map[string]string `json:"headers"`
}

// A fanout is a trigger result in progress. Its messages are in pages, which are records of their own.
type fanout struct {
	Step    string    `json:"step"`
	Key     string    `json:"key"`
	Collect bool      `json:"collect,omitempty"`
	Total   int       `json:"total"`
	Nonce   int64     `json:"nonce"` // tells its pages from those of an attempt that was never checkpointed
	Page    int       `json:"page,omitempty"`
	Started int       `json:"started,omitempty"`
	Since   time.Time `json:"since"`
}

// A family is the children of one step.
type family struct {
	Step   string `json:"step"`
	Recipe string `json:"recipe"`
	Total  int    `json:"total"`
}

type historyLine struct {
	Step    string        `json:"step"`
	Attempt int           `json:"n"`
	Start   int64         `json:"at"` // Unix microseconds
	Took    time.Duration `json:"took"`
	Error   string        `json:"error,omitempty"`
}

func (e *Engine) runOf(id string, recipe *Recipe, input, data []byte) *run {
	r := &run{
		Record: store.Record{ID: runPrefix + id, Kind: kindRun, Name: recipe.name, State: string(Running), Queue: lanePrefix + recipe.steps[0].queue},
		meta:   meta{Planned: e.born}, plan: recipe.plan, input: input, data: data,
	}
	if e.lanes[r.Queue].claim.Limited() && recipe.validate(r) != nil {
		r.Queue = controlLane // to die at once, without taking another run's turn
	}
	return r
}

func decode(record store.Record) (*run, error) {
	lines := bytes.SplitN(record.Data, newline, 5) // each with no capacity to spare, but the last
	if len(lines) < 5 {
		return nil, fmt.Errorf("the record %s is damaged", record.ID)
	}
	r := &run{Record: record, plan: lines[1], input: lines[2], data: lines[3], history: lines[4]}
	if err := json.Unmarshal(lines[0], &r.meta); err != nil {
		return nil, fmt.Errorf("the record %s is damaged: %w", record.ID, err)
	}
	r.Data = nil
	return r, nil
}

// write returns the write that stores the run as it is now.
func (r *run) write(op store.Op, after time.Duration) store.Write {
	head, _ := json.Marshal(&r.meta) // it has only strings, numbers and times
	w := store.Write{Op: op, Record: r.Record, After: after}
	w.Data = bytes.Join([][]byte{head, r.plan, r.input, r.data, r.history}, newline)
	return w
}

func (r *run) id() string   { return r.ID[len(runPrefix):] }
func (r *run) state() State { return State(r.State) }

func (r *run) dataList() []byte { return slices.Concat([]byte("["), r.data, []byte("]")) }

func (r *run) message() json.RawMessage {
	input, failure := r.input, []byte(nil)
	if r.Handler != "" {
		input, _ = cutMember(input, "error")
		cause, _ := marshal(r.Failure)
		failure = fmt.Appendf(nil, `,"error":{"message":%s}`, cause)
	}
	head := input[:len(input)-1]
	if len(input) > len("{}") {
		head = append(head[:len(head):len(head)], ',')
	}
	return slices.Concat(head, []byte(`"data":[`), r.data, []byte("]"), failure, []byte("}"))
}

// appendData leaves the run as it was if the entries do not fit.
func (r *run) appendData(entries []byte) error {
	if err := checkSize(len(r.input) + len(r.data) + len(entries)); err != nil && len(entries) > 0 {
		return subscriber.Reject(err)
	}
	r.data = extend(r.data, entries)
	return nil
}

func (r *run) remember(line historyLine) {
	line.Error = text.Shorten(line.Error, 600)
	encoded, _ := json.Marshal(&line)
	if r.history = append(append(r.history, encoded...), '\n'); len(r.history) > maxHistory {
		_, r.history, _ = bytes.Cut(r.history[maxHistory/8:], newline)
	}
}

// familyID is the Parent of a step's children. Their own IDs add their index to it.
func familyID(parentID, step string) string {
	if len(parentID) > 2*maxID { // so that any depth fits
		parentID = "~" + text.Digest(parentID)
	}
	return parentID + "/" + step
}

// end gives the run a final state, and returns when it is due.
func (r *run) end(state State) time.Duration {
	if r.State = string(state); state == Cancelled && r.Families != nil || r.Fanout != nil && state != Dead {
		r.Leased, r.Queue = false, controlLane
		return 0
	}
	return r.rest()
}

// rest keeps an ended run due while it has something to tell, and then takes it off the workers' queues.
func (r *run) rest() time.Duration {
	switch r.Leased = false; {
	case r.Reply != nil:
		r.Queue = replyLane
	case r.Publish:
		r.Queue = deadLane
	case r.state() == Dead || r.Parent != "":
		r.Queue = ""
	default:
		r.Queue = expiryLane
		return retention
	}
	return 0
}

// failure returns why a run is dead or cancelled, or nil.
func (r *run) failure() error {
	switch r.state() {
	case Dead:
		return &subscriber.ExitError{Code: cmp.Or(r.ExitCode, 1), Cause: fmt.Errorf("%w at step %s: %s", ErrDead, r.at(), r.Cause)}
	case Cancelled:
		return ErrCancelled
	}
	return nil
}
