package flow_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/store"
)

const lease = 15 * time.Second

// A world is one run in a store, workers of several deploys, and a record of
// what really happened that the state machine cannot see.
type world struct {
	t      *testing.T
	random *rand.Rand
	store  store.Memory
	story  []string

	deploys []*flow.Recipe
	workers []*worker
	calm    bool // no more faults, and only the latest deploy has workers
	names   int

	owed      []string        // the steps that the run began with
	called    []string        // by label, in the order of their first calls
	finished  map[string]bool // the labels whose success was committed
	pivots    map[string]bool
	accepted  []string // signals
	undoneNot bool     // someone cancelled with no undo
}

type worker struct {
	recipe *flow.Recipe
	holder string
	run    flow.Run
	result flow.Event // of a task that is done and not yet committed
}

func (w *world) chance(percent int) bool { return w.random.IntN(100) < percent }

func (w *world) fault(percent int) bool { return !w.calm && w.chance(percent) }

func (w *world) fail(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("%s\n%s", fmt.Sprintf(format, args...), strings.Join(w.story, "\n"))
}

func (w *world) newStep() flow.Step {
	w.names++
	call := &flow.Call{Queue: []string{"run:a", "run:b"}[w.random.IntN(2)], Retry: retry.Policy{MaxAttempts: 1 + w.random.IntN(3)}}
	step := flow.Step{Name: fmt.Sprint("s", w.names), Consider: w.chance(20), Pivot: w.chance(8)}
	w.pivots[step.Name] = step.Pivot
	switch kind := w.random.IntN(10); kind {
	case 0:
		step.Duration = time.Hour
	case 1, 2:
		step.Await, step.Optional = true, w.chance(50)
		step.Duration = time.Duration(kind-1) * time.Hour
	default:
		step.Call = call
		if w.chance(50) {
			step.Undo = call
		}
		step.OnChildFailure = []flow.ChildPolicy{"", flow.FailParent, flow.ContinueParent}[w.random.IntN(3)]
	}
	return step
}

func (w *world) latest() *flow.Recipe { return w.deploys[len(w.deploys)-1] }

// deploy adds, removes or moves a step.
func (w *world) deploy() {
	old := w.latest()
	next := &flow.Recipe{Name: old.Name, Steps: slices.Clone(old.Steps), Removed: slices.Clone(old.Removed), Handler: old.Handler, Deadline: old.Deadline}
	i, j := w.random.IntN(len(old.Steps)), w.random.IntN(len(old.Steps))
	switch {
	case w.chance(50):
		next.Steps = slices.Insert(next.Steps, i, w.newStep())
	case w.chance(50) && len(old.Steps) > 1:
		next.Removed = append(next.Removed, old.Steps[i].Name)
		next.Steps = slices.Delete(next.Steps, i, i+1)
	default:
		next.Steps[i], next.Steps[j] = next.Steps[j], next.Steps[i]
	}
	w.deploys = append(w.deploys, next.Prepare())
}

func (w *world) env(recipe *flow.Recipe, holder string) flow.Env {
	clock, _ := w.store.Claim(context.Background(), store.Claim{})
	return flow.Env{
		Now: clock.Now, Recipe: recipe, Holder: holder, Lease: lease, Stay: w.chance(70),
		Paused: w.fault(3), Stopping: w.fault(3), ResponseQueue: "responses", HasDeadQueue: true,
	}
}

func (w *world) load() flow.Run {
	records, _ := w.store.Get(context.Background(), flow.IDPrefix+"run")
	run, err := flow.Decode(records[0])
	if err != nil {
		w.fail("%v", err)
	}
	return run
}

// apply applies an event and stores the result. It reports false after a conflict.
func (w *world) apply(run flow.Run, event flow.Event, env flow.Env) (flow.Run, flow.Task, bool, error) {
	next, effects, err := flow.Apply(run, event, env)
	w.story = append(w.story, fmt.Sprintf("%s: %T%+v at %q → %s at %q, %d attempts, %+v %v", env.Holder, event, event, run.Label(), next.State, next.Label(), next.Attempts, effects, err))
	if effects.Write && w.store.Write(context.Background(), next.Encode(effects, nil))[0] != nil {
		return run, flow.NoTask, false, nil
	}
	if effects.Task == flow.NoTask && env.Holder != "" && next.Holder != "" {
		w.fail("the holder has no task, and has not let go")
	}
	for _, e := range next.Log {
		switch {
		case e.Kind == flow.StepDone && e.Attempt > 0:
			w.finished[e.Step] = true
		case e.Kind == flow.StepUndone:
			w.finished[e.Step+"/undo"] = true
		}
	}
	return next, effects.Task, true, err
}

func (w *world) command(event flow.Event) error {
	var recipe *flow.Recipe
	if w.chance(50) {
		recipe = w.deploys[w.random.IntN(len(w.deploys))]
	}
	_, _, _, err := w.apply(w.load(), event, w.env(recipe, ""))
	return err
}

func (w *world) claim() {
	recipe := w.latest()
	if w.fault(40) {
		recipe = w.deploys[w.random.IntN(len(w.deploys))]
	}
	w.names++
	c := store.Claim{Holder: fmt.Sprint("worker", w.names), Lease: lease}
	if queue := w.load().Queue; strings.HasPrefix(queue, flow.QueuePrefix) {
		c.Asks = []store.Ask{{Queue: queue, Max: 1}}
	}
	claimed, _ := w.store.Claim(context.Background(), c)
	if len(claimed.Records) > 0 {
		w.workers = append(w.workers, &worker{recipe: recipe, holder: c.Holder, run: w.load(), result: flow.Claimed{}})
	}
}

// advance has a worker commit its result and do its next task. It reports false once the worker is finished.
func (w *world) advance(k *worker) bool {
	next, task, stored, _ := w.apply(k.run, k.result, w.env(k.recipe, k.holder))
	if !stored {
		current := w.load()
		if current.Holder == k.holder {
			k.run = current
			return true
		}
		late := flow.ReturnedLate{Place: k.run.Place()}
		if returned, ok := k.result.(flow.Returned); ok && returned.Err == nil && returned.Fanout == nil {
			late.Success = &returned
		}
		_, _, _, _ = w.apply(current, late, w.env(k.recipe, ""))
		return false
	}
	k.run = next
	if w.fault(15) && w.load().Holder == k.holder { // the reply is lost, so it goes on from what it reads
		k.run = w.load()
	}
	if task == flow.NoTask {
		return false
	}
	if w.load().Holder != k.holder { // its lease has ended, so it does nothing more
		k.result = flow.Postponed{}
		return true
	}
	k.result = w.perform(task, &next)
	return true
}

func (w *world) perform(task flow.Task, run *flow.Run) flow.Event {
	switch task {
	case flow.CheckInput:
		return flow.Checked{Key: "k"}
	case flow.ConsiderStep:
		skips := strings.HasSuffix(run.Step, "3") // a condition says the same each time
		return flow.Considered{Skip: skips}
	case flow.MakeCall:
		return w.call(run)
	case flow.SpawnPage:
		return flow.Spawned{Count: 1}
	case flow.DropPages:
		return flow.PagesDropped{}
	case flow.StopChildren:
		return flow.Walked{From: run.Fanout.Walked, To: min(run.Fanout.Walked+1, run.Fanout.Total), Found: 1}
	case flow.JoinChildren:
		counted := flow.Counted{Left: w.fault(50)}
		if w.fault(20) {
			counted.Unsuccessful = "a child failed"
		}
		return counted
	case flow.WakeParent:
		return flow.ParentTold{}
	case flow.SendResponse:
		return flow.Answered{}
	}
	return flow.Published{}
}

func (w *world) call(run *flow.Run) flow.Event {
	label := run.Label()
	if w.finished[label] {
		w.fail("%s runs again after it has finished", label)
	}
	if !slices.Contains(w.called, label) {
		w.called = append(w.called, label)
	}
	failures := []error{errors.New("no"), errors.New("no"), outcome.Reject(nil), outcome.Unrecoverable(nil), outcome.ErrAborted}
	switch {
	case w.fault(20):
		return flow.Returned{Err: failures[w.random.IntN(len(failures))], Cause: "cause"}
	case w.chance(15):
		return flow.Returned{Fanout: &flow.Fanout{Key: []string{"sequence.c", "sub-sequence.c"}[w.random.IntN(2)], Total: w.random.IntN(3)}}
	}
	return flow.Returned{Output: []byte(`"` + strings.Repeat("x", w.random.IntN(300)) + `"`)}
}

func (w *world) signal(name string) {
	if w.command(flow.Signal{Name: name, Value: []byte("1")}) == nil {
		w.accepted = append(w.accepted, name)
	}
}

// disturb does something to the run from outside.
func (w *world) disturb() {
	run := w.load()
	switch w.random.IntN(16) {
	case 0:
		noUndo := w.chance(20)
		w.undoneNot = w.command(flow.Cancel{NoUndo: noUndo}) == nil && noUndo || w.undoneNot
	case 1:
		_ = w.command(flow.Skip{})
	case 2, 3:
		_ = w.command(flow.Resend{})
	case 4, 5, 6:
		w.deploy()
	case 7, 8:
		w.signal(w.latest().Steps[w.random.IntN(len(w.latest().Steps))].Name)
	case 9:
		_ = w.command(flow.ChildHasUndo{Family: run.FamilyID(run.Label())})
	case 10:
		_ = w.command(flow.ChildrenEnded{Family: run.FamilyID(run.Label()), Unsuccessful: w.chance(50)})
	case 11:
		if w.chance(30) {
			_ = w.command(flow.Stop{Ending: flow.Failed, Awaited: true})
		}
	case 12:
		w.workers = nil // they crash
	default:
		w.store.Advance(time.Duration(w.random.IntN(40)) * time.Minute)
	}
}

func (w *world) step() {
	w.claim()
	if len(w.workers) == 0 {
		w.store.Advance(min(max(w.load().Due.Sub(w.env(nil, "").Now), 0), 2*time.Hour))
	} else if i := w.random.IntN(len(w.workers)); !w.advance(w.workers[i]) {
		w.workers = slices.Delete(w.workers, i, i+1)
	}
}

// settle plays the operator and the senders of signals, with no more faults, until the run is at rest.
func (w *world) settle() flow.Run {
	w.calm = true
	for range 500 {
		w.step()
		switch run := w.load(); {
		case len(w.workers) > 0:
		case run.State.Final() && !strings.HasPrefix(run.Queue, flow.QueuePrefix):
			return run
		case run.State == flow.Dead:
			_ = w.command(flow.Resend{})
		case run.State == flow.Waiting && run.Queue == "" && slices.Contains(w.latest().Removed, run.Step):
			_, _, _, _ = w.apply(run, flow.Redeployed{}, w.env(w.latest(), ""))
		case run.State == flow.Waiting && run.Wait != nil && run.Wait.Signal:
			w.signal(run.Step)
		}
	}
	w.fail("the run does not end")
	return flow.Run{}
}

func (w *world) check(run flow.Run) {
	has := func(name string, kinds ...flow.Kind) bool {
		return slices.ContainsFunc(kinds, func(kind flow.Kind) bool { return run.Find(kind, name) != nil })
	}
	removed := func(name string) bool { return slices.Contains(w.latest().Removed, name) }
	if run.Answer || run.Publish || run.TellParent || run.HasPages || run.StoreKey != "" {
		w.fail("the run is at rest with something left to do: %+v", run.Head)
	}
	if run.State == flow.Done {
		for _, name := range w.owed {
			excused := (removed(name) || strings.HasSuffix(name, "3")) && has(name, flow.StepSkipped)
			if !excused && !has(name, flow.StepDone, flow.SignalTaken, flow.StepPassed) {
				w.fail("the run is done without step %s", name)
			}
		}
		for _, name := range w.accepted {
			if !has(name, flow.SignalTaken, flow.StepSkipped, flow.StepPassed) {
				w.fail("the signal %s was accepted and never taken", name)
			}
		}
		return
	}
	pivot := 0
	for i, step := range run.Plan.Steps[:run.Cursor] {
		if w.pivots[step.Name] && !has(step.Name, flow.StepSkipped, flow.StepPassed) {
			pivot = i
		}
	}
	var undone []int
	for _, label := range w.called {
		if name, isUndo := strings.CutSuffix(label, "/undo"); isUndo {
			undone = append(undone, run.Plan.Index(name))
		} else if i := run.Plan.Index(name); i >= pivot && run.Plan.Steps[i].Undo && !w.undoneNot && !has(name, flow.StepUndone, flow.UndoPassed) {
			w.fail("step %s was called and never undone", name)
		}
	}
	slices.Reverse(undone)
	if !slices.IsSorted(undone) || len(undone) > 0 && undone[0] < pivot {
		w.fail("the steps at %v were undone, and the pivot is at %d", undone, pivot)
	}
}

// TestRandomLives drives runs through random outcomes, crashes, lost leases, lost
// replies, commands and deploys. No finished step runs again, none is skipped,
// all that was tried is undone in order, and every run ends.
func TestRandomLives(t *testing.T) {
	ends := map[flow.State]int{}
	for seed := range uint64(3000) {
		w := &world{t: t, random: rand.New(rand.NewPCG(seed, 1)), finished: map[string]bool{}, pivots: map[string]bool{}, story: []string{fmt.Sprint("seed ", seed)}}
		recipe := &flow.Recipe{Name: "r"}
		for range 1 + w.random.IntN(6) {
			recipe.Steps = append(recipe.Steps, w.newStep())
			w.owed = append(w.owed, recipe.Steps[len(recipe.Steps)-1].Name)
		}
		if w.chance(50) {
			recipe.Handler = &flow.Step{Name: "handler", Call: &flow.Call{Queue: "run:a"}}
		}
		if w.chance(20) {
			recipe.Deadline = 3 * time.Hour
		}
		w.deploys = []*flow.Recipe{recipe.Prepare()}

		run := flow.New(recipe, flow.Seed{ID: "run", Input: []byte("{}"), Family: "parent/step", Reply: &flow.Reply{Queue: "responses"}})
		if w.chance(70) {
			run.Accept(flow.Checked{})
		}
		env := w.env(recipe, "")
		run.Created = env.Now
		_, _, _, _ = w.apply(run, flow.Started{}, env)
		for range w.random.IntN(60) {
			if w.chance(25) {
				w.disturb()
			} else {
				w.step()
			}
		}
		run = w.settle()
		w.check(run)
		ends[run.State]++
	}
	if min(ends[flow.Done], ends[flow.Failed], ends[flow.Cancelled]) < 100 {
		t.Errorf("the runs ended as %v, which leaves some end hardly tried", ends)
	}
}
