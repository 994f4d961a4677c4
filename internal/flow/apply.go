package flow

import (
	"bytes"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/subscriber/subscriber/store"
)

// ErrRefused is in the chain of the error for a command that the run's state rules out.
var ErrRefused = errors.New("conflict")

// An Event is something that has happened to a run, or is asked of it.
type Event interface {
	apply(*machine) error
}

// Env is what the process that applies an event knows.
type Env struct {
	Now    time.Time // on the store's clock
	Recipe *Recipe   // nil if the process does not know it
	Holder string    // the process's lease on the run, if it has one
	Lease  time.Duration
	Random float64 // from 0 to 1, for a backoff's jitter

	// Stay lets the holder go on to another call in the same queue without a new claim.
	Stay bool
	// Stopping means that the holder should give the run back soon.
	Stopping bool
	Paused   bool
	// OthersWork means that other processes still finish runs of the recipe.
	OthersWork bool

	ResponseQueue string
	HasDeadQueue  bool
}

// A Task is what the holder of a run does next. Its result is the next event.
type Task int

// The tasks, each with the events that report on it.
const (
	NoTask       Task = iota // the run is not, or no longer, this process's
	CheckInput               // Checked
	ConsiderStep             // Considered
	MakeCall                 // Returned
	SpawnPage                // Spawned
	DropPages                // PagesDropped
	StopChildren             // Walked
	JoinChildren             // Counted
	WakeParent               // ParentTold
	SendResponse             // Answered
	PublishDead              // Published
)

// Effects say what must follow an event. The task may begin only once the write is committed.
type Effects struct {
	Write bool
	Op    store.Op
	After time.Duration // until the run is due, with a Put
	Task  Task
	// GainsUndo means that a step with an undo has finished, which a child's ancestors must know before the write.
	GainsUndo bool
}

// A machine applies one event.
type machine struct {
	Run
	env Env

	mine    bool // the event's process holds the run, or is about to create it
	claimed bool // the run was just claimed, so its queue's limits allow a call
	used    int  // attempts that are over
	changed bool
	moved   bool // the due time is set anew
	after   time.Duration
	task    Task

	gainsUndo bool
}

// Machines are reused, since each is large and every step needs one.
var machines = sync.Pool{New: func() any { return new(machine) }}

func (m *machine) recycle() {
	*m = machine{}
	machines.Put(m)
}

// Apply returns what an event makes of a run. It changes nothing but the spare
// capacity of r.Log, so only the latest result from one run may be used.
func Apply(r Run, event Event, env Env) (Run, Effects, error) {
	m := machines.Get().(*machine)
	defer m.recycle()
	m.Run = r
	m.env = env
	m.used = r.Used()
	if m.awayFromCalls() {
		m.used = min(m.used, m.Spent)
	}
	m.mine = r.Version == 0 || r.Holder != "" && r.Holder == env.Holder
	if err := event.apply(m); err != nil {
		return r, Effects{}, err
	}
	m.Spent = 0
	if m.awayFromCalls() {
		m.Spent = m.used
	}
	m.Attempts = m.used
	if m.Holder != "" {
		m.Attempts++
	}

	effects := Effects{Task: m.task, Op: store.Patch, After: m.after, GainsUndo: m.gainsUndo}
	put := m.moved || m.State != r.State || m.Queue != r.Queue || m.StoreKey != r.StoreKey || m.Priority != r.Priority
	if put {
		effects.Op = store.Put
	}
	if put && m.Holder != "" {
		effects.After = env.Lease
	}
	effects.Write = put || m.changed || m.Attempts != r.Attempts || len(m.Log) != len(r.Log)
	if m.State != r.State {
		m.Changed = env.Now
	}
	if effects.Write {
		m.Updated = env.Now
	}
	if put {
		m.Due = env.Now.Add(effects.After)
	}
	return m.Run, effects, nil
}

// awayFromCalls reports whether the run is in a queue from which no step is called, so that a claim there is no attempt.
func (r *Run) awayFromCalls() bool { return r.Queue == ControlQueue || r.SitsOutPause() }

// SitsOutPause reports whether a worker has put the run aside until its recipe is resumed.
func (r *Run) SitsOutPause() bool { return strings.HasPrefix(r.Queue, PausedPrefix) }

// knowsRecipe reports whether the process has the recipe's steps.
func (m *machine) knowsRecipe() bool { return m.env.Recipe != nil && len(m.env.Recipe.Steps) > 0 }

// followDeploy brings the plan up to date with the process's recipe.
func (m *machine) followDeploy() {
	if !m.knowsRecipe() || bytes.Equal(m.Plan.text, m.env.Recipe.plan.text) {
		return
	}
	if next := m.Plan.follow(m.env.Recipe, m.Cursor); !bytes.Equal(next.text, m.Plan.text) {
		m.setPlan(next)
	}
}

// note adds an entry about the current step, at the present time.
func (m *machine) note(kind Kind) {
	m.record(Entry{Kind: kind, Step: m.Step, At: m.env.Now.UnixMicro()})
}

// release gives the run to whoever claims it from a queue after some time.
func (m *machine) release(queue string, after time.Duration) {
	if m.racesDeadline() {
		untilDeadline := m.Deadline.Sub(m.env.Now)
		if queue == "" {
			queue, after = ControlQueue, untilDeadline
		}
		if untilDeadline > 0 { // or else a worker that cannot end the run would claim it again at once
			after = min(after, untilDeadline)
		}
	}
	m.Holder = ""
	m.Queue = queue
	m.after = min(max(after, 0), store.MaxDelay)
	m.moved = true
}

// racesDeadline reports whether the run has a deadline that still applies. None does once the run has turned around.
func (m *machine) racesDeadline() bool {
	return !m.Deadline.IsZero() && m.Phase == Forward && m.State.Live()
}

func (m *machine) pastDeadline() bool { return m.racesDeadline() && !m.env.Now.Before(m.Deadline) }

// assign has the holder do a task that no queue's limit applies to.
func (m *machine) assign(task Task) {
	long := task == SpawnPage || task == StopChildren
	if m.Holder == "" || long && m.env.Stopping {
		m.release(ControlQueue, 0)
		return
	}
	if !m.env.Stay {
		m.Queue = ControlQueue // there its lease does not count toward a step queue's concurrency
	}
	m.task = task
}

// assignOn has the holder do a task if the run was claimed from the queue for it, and otherwise sends it there.
func (m *machine) assignOn(queue string, task Task, mayStay bool) {
	if m.Holder != "" && m.Queue == queue && (m.claimed || mayStay) {
		m.task = task
	} else {
		m.release(queue, 0)
	}
}

// wake makes a run due that another process has changed. If a worker holds it,
// that worker's next write meets the change.
func (m *machine) wake() {
	m.changed = true
	switch {
	case m.Holder != "":
	case m.State.Live():
		m.release(ControlQueue, 0)
	default:
		m.conclude()
	}
}
