package recipe_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/subscribertest"
)

var rejecting = failing(subscriber.Reject(errors.New("no")))

func await(name string, timeout time.Duration) *recipe.StepSpec {
	return recipe.Await[int](name, timeout).Spec()
}

func stepStates(s recipe.Status) string {
	var states []string
	for _, step := range s.Steps {
		states = append(states, step.State)
	}
	return strings.Join(states, " ")
}

// flows are told on every store.
var flows = map[string]func(*rig){
	"a sleep and a condition that does not hold": func(r *rig) {
		gift := recipe.When(func(run *run) bool { return run.Input.N > 0 }, r.step("wrap", nil))
		r.work(recipe.New("r", recipe.Sleep("nap", 50*time.Millisecond), gift, r.step("ship", nil)))
		begin, id := time.Now(), r.start("r", "")
		r.done(id, `{"data":["ship"]}`)
		expect.Between(r.T, "time", time.Since(begin), 50*time.Millisecond, time.Minute)
		expect.Equal(r.T, "steps", stepStates(r.inspect(id)), "done skipped done")
		r.done(r.start("r", `{"N":1}`), `{"N":1,"data":["wrap","ship"]}`)
	},
	"a signal is kept, the first wins, and the sender learns the truth": func(r *rig) {
		r.work(recipe.New("r", await("first", 0), await("second", time.Hour), r.step("z", nil)))
		id := r.start("r", "")
		expect.Equal(r.T, "signals", r.waiting(id, "signal").Signals, []string{"first", "second"})
		sender := r.newEngine() // it knows no recipe
		for value, wantFirst := range []bool{true, false} {
			first, err := sender.Signal(r.Context(), id, "second", value)
			expect.NoError(r.T, err)
			expect.Equal(r.T, "first", first, wantFirst)
		}
		expect.Is(r.T, r.signal(id, "z", "1"), recipe.ErrConflict)
		expect.Is(r.T, r.signal("unknown", "first", "1"), subscriber.ErrNotFound)
		expect.Is(r.T, r.signal(id, "first", "{"), recipe.ErrInvalid)
		expect.Is(r.T, r.signal(id, "first", `"`+strings.Repeat("x", recipe.MaxMessage)+`"`), subscriber.ErrTooLarge)
		expect.NoError(r.T, r.signal(id, "first", ` {"n": 1.10} `))
		r.done(id, `{"data":[{"type":"signal.first","value":{"n":1.10}},{"type":"signal.second","value":0},"z"]}`)
		expect.NoError(r.T, r.signal(id, "first", "2"))
	},
	"a signal handler sends JSON as it is, and other text as a string": func(r *rig) {
		r.work(recipe.New("r", await("paid", 0)))
		for body, value := range map[string]string{`{"n": 1.10}`: `{"n":1.10}`, `ok "now"`: `"ok \"now\""`, "": "null"} {
			id := r.start("r", "")
			handler := r.SignalHandler("paid", func(context.Context, subscriber.Message) (string, error) { return id, nil })
			_, err := handler.Handle(r.Context(), &subscriber.Request{Message: subscriber.Message{Body: []byte("\xff")}})
			expect.Fails(r.T, err, "not UTF-8")
			_, err = handler.Handle(r.Context(), &subscriber.Request{Message: subscriber.Message{Body: []byte(body)}})
			expect.NoError(r.T, err)
			r.done(id, `{"data":[{"type":"signal.paid","value":`+value+`}]}`)
		}
	},
	"a wait that times out refuses its signal, until the run is resent": func(r *rig) {
		r.work(recipe.New("r", recipe.Await[int]("maybe", time.Millisecond).Optional().Spec(), await("paid", time.Millisecond)))
		id := r.start("r", "")
		r.died(id, `timed out waiting for the signal "paid"`)
		expect.Fails(r.T, r.signal(id, "maybe", "1"), "timed out")
		expect.Fails(r.T, r.signal(id, "paid", "1"), "timed out")
		expect.NoError(r.T, r.Skip(r.Context(), id))
		r.done(id, `{"data":[{"type":"signal.maybe","timed_out":true}]}`)
		expect.Equal(r.T, "event", r.inspect(id).Events[0].Kind, "skipped")
	},
	"a final failure undoes the failed step first, and then runs the handler": func(r *rig) {
		keys := map[string]string{}
		note := func(_ context.Context, run *run) error {
			keys[run.IdempotencyKey()] = run.UndoKey()
			return nil
		}
		skipped := recipe.When(func(*run) bool { return false }, r.undoable("skipped", nil))
		r.work(recipe.New("r", r.step("a", note).Undo(r.undo(note)), r.step("plain", nil), skipped, r.undoable("b", failing(errors.New("no"))), r.undoable("never", nil)).
			OnUnrecoverable(r.step("handler", nil)))
		id := r.start("r", "")
		r.failed(id, `{"data":["a","plain","handler"],"error":{"message":"no"}}`)
		r.wantCalls("a plain b b b -b -a handler")
		status := r.inspect(id)
		expect.Equal(r.T, "steps", stepStates(status), "undone done skipped undone skipped done")
		expect.Equal(r.T, "trail", status.Trail, []string{"a", "plain", "b", "undo b", "undo a", "handler"})
		expect.Equal(r.T, "keys", len(keys), 2)
		for _, undoKey := range keys {
			expect.Equal(r.T, "the key of the step", keys[undoKey], undoKey)
		}
	},
	"an undo that fails makes the run dead, and a resend goes on undoing": func(r *rig) {
		var mended atomic.Bool
		r.work(recipe.New("r", r.undoable("a", nil), r.step("b", rejecting).Undo(r.undo(func(context.Context, *run) error {
			return map[bool]error{false: errors.New("the bank is closed")}[mended.Load()]
		}))))
		id := r.start("r", "")
		expect.Equal(r.T, "undoing", r.died(id, "the bank is closed").Undoing, true)
		mended.Store(true)
		expect.NoError(r.T, r.Resend(r.Context(), id))
		r.failed(id, `{"data":["a"],"error":{"message":"no"}}`)
		r.wantCalls("a b -b -b -b -a")
		_, err := r.wait(id)
		expect.Fails(r.T, err, "the run failed at step b: no")
	},
	"a child is refused the key of a run that waits for it": func(r *rig) {
		trigger := func(name, input string) *recipe.StepSpec {
			return printing("fan", `{"type":"trigger","key":"sub-sequence.`+name+`","messages":[`+input+`]}`)
		}
		outer := recipe.Of[input]("outer", trigger("inner", "{}")).Key(func(in input) string { return fmt.Sprint(in.N) })
		r.work(outer.Recipe, recipe.New("inner", trigger("outer", `{"N":1}`)))
		r.waiting(r.start("outer", `{"N":1}`, recipe.WithID("top")), "children")
		subscribertest.Eventually(r.T, "a dead child", func() bool { return len(r.list(recipe.Filter{State: recipe.Dead})) > 0 })
		r.died("top/fan/0", `its key "1", which run "top" holds`)
	},
	"nothing before a pivot is undone": func(r *rig) {
		r.work(recipe.New("r", r.undoable("a", nil), r.step("ship", nil).Pivot(), r.step("b", rejecting)))
		id := r.start("r", "")
		r.died(id, "no")
		expect.NoError(r.T, r.Cancel(r.Context(), id))
		expect.Equal(r.T, "state", r.inspect(id).State, recipe.Cancelled)
		r.wantCalls("a ship b")
	},
	"a cancel stops the step and not the undos": func(r *rig) {
		undoing, proceed := make(chan struct{}), make(chan struct{})
		hanging := r.step("b", sleeping(time.Hour)).Undo(r.undo(func(ctx context.Context, _ *run) error {
			close(undoing)
			<-proceed
			return ctx.Err()
		}))
		r.work(recipe.New("r", r.undoable("a", nil), hanging).OnUnrecoverable(r.step("never", nil)))
		id := r.start("r", "")
		subscribertest.Eventually(r.T, "the step runs", func() bool { return len(r.called()) == 2 })
		preview, err := r.PreviewCancel(r.Context(), id)
		expect.NoError(r.T, errors.Join(err, r.Cancel(r.Context(), id)))
		expect.Equal(r.T, "preview", preview.Undo, []string{"b", "a"})
		<-undoing
		expect.NoError(r.T, r.Cancel(r.Context(), id))
		close(proceed)
		_, err = r.wait(id)
		expect.Is(r.T, err, recipe.ErrCancelled)
		r.wantCalls("a b -b -a")
	},
	"a cancel without undo": func(r *rig) {
		r.work(recipe.New("r", r.undoable("a", nil), each("items", recipe.New("child", r.undoable("c", nil), await("go", 0)), 1)))
		r.start("r", "", recipe.WithID("p"))
		r.waiting("p", "children")
		r.waiting("p/items/0", "signal")
		expect.NoError(r.T, r.Cancel(r.Context(), "p", recipe.NoUndo()))
		subscribertest.Eventually(r.T, "both are cancelled", func() bool { return len(r.list(recipe.Filter{State: recipe.Cancelled})) == 2 })
		r.wantCalls("a c")
	},
	"a child that was undone fails its parent at once, and its siblings are undone": func(r *rig) {
		child := recipe.New("child", r.undoable("c", nil), await("go", 0), r.step("d", func(_ context.Context, run *run) error {
			return map[int]error{1: subscriber.Reject(errors.New("sold out"))}[run.Input.N]
		}))
		r.work(recipe.New("r", each("items", child, 3), r.step("never", nil)))
		r.start("r", "", recipe.WithID("p"))
		r.waiting("p", "children")
		r.waiting("p/items/2", "signal")
		expect.NoError(r.T, r.signal("p/items/0", "go", "1"))
		_, err := r.wait("p/items/0")
		expect.NoError(r.T, errors.Join(err, r.signal("p/items/1", "go", "1")))
		r.failed("p", `{"data":[],"error":{"message":"child p/items/1 failed: sold out"}}`)
		expect.Equal(r.T, "children", r.inspect("p").Steps[0].Children.States[recipe.Failed], 2)
		expect.Equal(r.T, "the waiting child", r.inspect("p/items/2").State, recipe.Cancelled)
		r.wantCalls("c c c d d -c -c -c")
	},
	"a later failure undoes the grandchildren": func(r *rig) {
		middle := recipe.New("middle", each("leaves", recipe.New("leaf", r.undoable("l", nil)), 2))
		r.work(recipe.New("r", each("items", middle, 2), r.step("z", rejecting)))
		_, err := r.wait(r.start("r", ""))
		expect.Is(r.T, err, recipe.ErrFailed)
		r.wantCalls("l l l l z -l -l -l -l")
	},
	"a step's policy decides what a failed child does": func(r *rig) {
		undone := recipe.New("undone", r.undoable("u", rejecting))
		handled := recipe.New("handled", r.step("h", failing(subscriber.Unrecoverable(nil)))).OnUnrecoverable(r.step("handler", nil))
		r.work(recipe.New("continues", each("items", undone, 1).OnChildFailure(recipe.ContinueParent)),
			recipe.New("fails", each("items", handled, 1).OnChildFailure(recipe.FailParent)),
			recipe.New("has-undo", r.undoable("a", nil), each("items", handled, 1)))
		r.done(r.start("continues", ""), `{"data":[{"type":"sub-sequence.undone.processed","id":1,"failed":[0]}]}`)
		r.died(r.start("fails", ""), "/items/0 failed")
		_, err := r.wait(r.start("has-undo", ""))
		expect.Is(r.T, err, recipe.ErrFailed)
	},
	"runs with one key go in order, a dead one keeps it, and other keys go on": func(r *rig) {
		step := recipe.Step("a", func(_ context.Context, run *run) error {
			r.note(run.ID)
			return map[int]error{10: subscriber.Reject(nil)}[run.Input.N]
		})
		r.work(recipe.Of[input]("r", step).Key(func(in input) string { return fmt.Sprint(in.N / 10) }).Recipe)
		start := func(n int) string { return r.start("r", fmt.Sprintf(`{"N":%d}`, n), recipe.WithID(fmt.Sprint(n))) }
		r.died(start(10), "rejected")
		for n := 11; n < 15; n++ {
			start(n)
		}
		r.done(start(20), `{"N":20,"data":[]}`)
		expect.Equal(r.T, "holder", r.waiting("13", "key").Wait.Holder, "10")
		expect.Equal(r.T, "waiting", len(r.list(recipe.Filter{State: recipe.Waiting})), 4)
		expect.NoError(r.T, errors.Join(r.Cancel(r.Context(), "12"), r.Skip(r.Context(), "10")))
		r.done("14", `{"N":14,"data":[]}`)
		r.wantCalls("10 20 11 13 14")
	},
	"a process without the steps starts and signals": func(r *rig) {
		remote, starter := recipe.Declare[input]("r", "go"), r.newEngine()
		starter.Add(remote.Recipe)
		for _, existed := range []bool{false, true} {
			started, err := remote.Start(r.Context(), starter, input{3}, recipe.WithID("id"))
			expect.NoError(r.T, err)
			expect.Equal(r.T, "existed", started.Existed, existed)
		}
		expect.Is(r.T, r.signal("id", "other", "1"), recipe.ErrConflict)
		expect.NoError(r.T, recipe.Await[int]("go", 0).Send(r.Context(), starter, "id", 4))
		r.Engine = r.newEngine()
		r.work(recipe.Of[input]("r", r.step("a", nil), await("go", 0)).Key(func(input) string { return "k" }).Recipe)
		r.done("id", `{"N":3,"data":["a",{"type":"signal.go","value":4}]}`)
		expect.Equal(r.T, "key", r.inspect("id").Key, "k")
	},
	"a search finds a run by its message in any letter case": func(r *rig) {
		r.work(recipe.New("r", r.step("a", nil)))
		message := `{"customer":"Åsa","pad":"` + strings.Repeat("x", 2000) + `"`
		r.done(r.start("r", message+"}", recipe.WithID("wanted")), message+`,"data":["a"]}`)
		r.done(r.start("r", ""), `{"data":["a"]}`)
		expect.Equal(r.T, "found", r.list(recipe.Filter{Search: "åSA", Brief: true}), []string{"wanted"})
	},
}
