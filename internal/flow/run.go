package flow

import (
	"time"

	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/store"
)

// A State is where a run is in its life.
type State string

// The states.
const (
	Running   State = "running"
	Waiting   State = "waiting"
	Dead      State = "dead"
	Done      State = "done"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Live reports whether a run in this state goes on by itself.
func (s State) Live() bool { return s == Running || s == Waiting }

// Final reports whether the state is one of the three ends.
func (s State) Final() bool { return s == Done || s == Failed || s == Cancelled }

// A Phase says which of a recipe's calls a run is making.
type Phase string

// The phases.
const (
	Forward  Phase = ""
	Undoing  Phase = "undo"
	Handling Phase = "handler"
)

// A Reason says why a run is dead. The values are those of subscriber.Reason.
type Reason string

// The reasons.
const (
	Rejected  Reason = "rejected"
	Exhausted Reason = "exhausted"
	Unmatched Reason = "unmatched"
)

// The store's queues that runs wait in.
const (
	// QueuePrefix and a step's queue make the store's queue of the runs that are due for that step.
	QueuePrefix = "run:"
	// ControlQueue has the runs that are due for anything but a call. No limit holds it back.
	ControlQueue = QueuePrefix
	// ReplyQueue and DeadQueue are apart, so that a broker which is down holds up nothing else.
	ReplyQueue = QueuePrefix + "/reply"
	DeadQueue  = QueuePrefix + "/dead"
	// PausedPrefix and a recipe's name make the queue where its runs sit out a pause.
	PausedPrefix = QueuePrefix + "/paused/"
	// ExpiryQueue has the ended runs until they are purged. Children go with their parent instead.
	ExpiryQueue = "expiry"
)

// Retention is how long a run is kept after its end.
const Retention = 14*24*time.Hour + time.Hour

// A Run is the whole state of one run. Copies share memory that is never changed in place.
type Run struct {
	// These are the fields of its record.
	ID       string
	Recipe   string
	Family   string // of a child that its parent waits for
	State    State
	Queue    string
	Priority int
	StoreKey string // the store's key while the run holds Key or waits for it
	Blocked  bool
	Holder   string
	Version  int64
	// Attempts counts the attempts at the current call. The store adds one at each
	// claim, so that an attempt which kills its worker counts; giving the run back takes it off again.
	Attempts int

	Created, Changed, Updated, Due time.Time

	Head

	// Log is the run's past. Input, Plan and Reply are read from it.
	Log   []Entry
	Input []byte
	Plan  *Plan
	Reply *Reply

	size   int // of the message
	stored int // how many entries are in the record's log; the others are in its data
}

// A Head is the small part of a run that each write stores anew. What nearly
// every run has is left out of its JSON, so that most checkpoints need none.
type Head struct {
	Correlation string            `json:"-"`
	Trace       map[string]string `json:"trace,omitempty"`
	ParentID    string            `json:"-"`
	Origin      string            `json:"-"` // the message or the run that started it
	Key         string            `json:"key,omitempty"`
	Deadline    time.Time         `json:"deadline,omitzero"`
	// Stamp names the latest write of a holder, who finds it there after a lost reply.
	Stamp string `json:"-"`

	// Unchecked means that no process with the recipe has yet accepted the input.
	Unchecked bool   `json:"unchecked,omitzero"`
	Phase     Phase  `json:"phase,omitempty"`
	Cursor    int    `json:"-"` // the current step in the plan; it stays there after a failure
	Step      string `json:"-"` // the name of the current step, undo or handler
	Progress

	Families []Family `json:"families,omitempty"`
	HasPages bool     `json:"pages,omitzero"` // a fan-out's messages are still in the store

	// Ending is the end that the run is on its way to, once that cannot be Done.
	Ending   State    `json:"ending,omitempty"`
	NoUndo   bool     `json:"no_undo,omitzero"`
	ByParent bool     `json:"by_parent,omitzero"` // its parent ended it, so its handler does not run
	ToUndo   []string `json:"to_undo,omitempty"`  // the steps, with the current one first
	Failure  string   `json:"failure,omitempty"`  // what led to undoing or to the handler

	Cause    string    `json:"cause,omitempty"` // of the current call's last failure
	ExitCode int       `json:"exit_code,omitzero"`
	Reason   Reason    `json:"reason,omitempty"`
	Failures []Attempt `json:"failures,omitempty"` // the latest

	// Lacks says what the workers have lacked since LackedSince.
	Lacks       string    `json:"lacks,omitempty"`
	LackedSince time.Time `json:"lacked_since,omitzero"`

	// What is left to do once the run has ended or is dead.
	TellParent bool `json:"tell_parent,omitzero"`
	Answer     bool `json:"answer,omitzero"`
	Publish    bool `json:"publish,omitzero"`
}

// Progress is how far the current step, undo or handler has come.
type Progress struct {
	Considered      bool `json:"considered,omitzero"`       // its condition has held
	Tried           bool `json:"tried,omitzero"`            // it may have been called, though Attempts does not count that
	AwaitsReport    bool `json:"awaits_report,omitzero"`    // the lease of its last attempt ran out, but its worker may yet report
	ChildrenStopped bool `json:"children_stopped,omitzero"` // the children of the step that is being undone have ended
	Abandoned       bool `json:"abandoned,omitzero"`        // the run is dead, and the step's children must not go on
	// Spent is the attempts that were over when the run went where no call is made. A crash there adds none.
	Spent  int     `json:"spent,omitzero"`
	Wait   *Wait   `json:"wait,omitempty"`
	Fanout *Fanout `json:"fanout,omitempty"`
}

// A Wait is a sleep, or a wait for the signal that has the step's name.
type Wait struct {
	Signal bool      `json:"signal,omitzero"`
	Until  time.Time `json:"until,omitzero"`
}

// A Reply says where the response to the message that started a run goes.
type Reply struct {
	Queue   string
	Headers map[string]string
}

// An Attempt is one call that has returned.
type Attempt struct {
	Step   string `json:"step"`
	Undo   bool   `json:"undo,omitzero"`
	Number int    `json:"n"`
	Start  int64  `json:"at"`   // in Unix microseconds
	Took   int64  `json:"took"` // in nanoseconds
	Error  string `json:"error,omitempty"`
}

// A Place is a point in a run's course.
type Place struct {
	Phase Phase
	Step  string
}

// Place returns where the run is.
func (r *Run) Place() Place { return Place{r.Phase, r.Step} }

// Label names the call at a place apart from every other of a run.
func (p Place) Label() string {
	if p.Phase == Undoing {
		return p.Step + "/undo" // no step's name has a slash
	}
	return p.Step
}

// Label names the current call.
func (r *Run) Label() string { return r.Place().Label() }

// Used returns how many attempts at the current call are over.
func (r *Run) Used() int {
	if r.Holder != "" {
		return max(r.Attempts-1, 0)
	}
	return r.Attempts
}

// Lease does to a new run what a claim would, so that it can be created as held.
func (r *Run) Lease(holder string) {
	r.Holder = holder
	r.Attempts++
}

// Interrupted reports whether a call that is in progress should stop.
func (r *Run) Interrupted() bool { return r.State == Cancelled || r.Ending != "" && r.Phase == Forward }

// A Seed is what a new run is made from.
type Seed struct {
	ID          string
	Input, Data []byte // a compact object without "data", and the inside of that list
	Reply       *Reply
	Head        Head
	Family      string
	Priority    int
}

// New returns a run that is not yet stored. [Started] is its first event.
func New(recipe *Recipe, seed Seed) Run {
	r := Run{ID: seed.ID, Recipe: recipe.Name, Family: seed.Family, State: Running, Priority: seed.Priority, Head: seed.Head}
	r.Unchecked = true
	r.Log = make([]Entry, 0, 4+min(len(recipe.Steps), 12))
	r.record(Entry{Kind: InputGiven, Output: seed.Input})
	if len(seed.Data) > 0 {
		r.record(Entry{Kind: DataGiven, Output: seed.Data})
	}
	if seed.Reply != nil {
		r.record(Entry{Kind: ReplyAsked, Step: seed.Reply.Queue, Output: encodeHeaders(seed.Reply.Headers)})
		r.Reply = seed.Reply
		r.Answer = true
	}
	r.setPlan(recipe.plan)
	return r
}

// Accept takes what the recipe has made of the input.
func (r *Run) Accept(checked Checked) {
	r.Unchecked = false
	if checked.HasPriority {
		r.Priority = checked.Priority
	}
	if r.StoreKey == "" {
		r.setKey(checked.Key)
	}
}

func (r *Run) setKey(key string) {
	const longest = store.MaxID / 4
	r.Key = key
	if len(key) > longest {
		r.Key = text.Shorten(key, longest) + text.Digest(key)
	}
	r.askForKey()
}

func (r *Run) askForKey() {
	if r.Key != "" {
		r.StoreKey = "run:" + text.Digest(r.Recipe, r.Key)
	}
}
