package recipe_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/subscribertest"
)

// flowchart follows each arrow of b0rker's flowchart, and then what we add to it.
var flowchart = map[string]func(*rig){
	"each step leads to the next, and the last to done": func(r *rig) {
		r.Queue("limited", recipe.Limit{Concurrency: 1, Rate: 100})
		r.work(recipe.New("r", r.step(".get.order", nil), printing("list", " [1.10, {\"a\": \"<\"}]\n"), printing("nothing", "").On("limited"), r.step("last", nil)))
		id := r.start("r", `{"id": 12345678901234567890.0, "data": [0], "z": {"data": 1}}`)
		r.done(id, `{"id":12345678901234567890.0,"z":{"data":1},"data":[0,"get.order",1.10,{"a":"<"},"last"]}`)
	},
	"an error, a panic and a retry back off exponentially": func(r *rig) {
		keys := map[string]bool{}
		r.work(recipe.New("r", r.step("a", nil), r.step("flaky", func(_ context.Context, run *run) error {
			keys[run.IdempotencyKey()] = true
			if run.Attempt == 2 {
				panic("boom")
			}
			return map[int]error{1: errors.New("no"), 3: subscriber.RetryAfter(0, nil)}[run.Attempt]
		}).Retry(subscriber.Retry{Backoff: 30 * time.Millisecond})))
		id := r.start("r", "")
		r.done(id, `{"data":["a","flaky"]}`)
		attempts := r.inspect(id).Steps[1].Attempts
		expect.Equal(r.T, "attempts and keys", []int{len(attempts), len(keys)}, []int{4, 1})
		expect.Equal(r.T, "cause", attempts[1].Error, "panic: boom")
		for i := range 3 {
			expect.Between(r.T, "backoff", attempts[i+1].Start.Sub(attempts[i].Start), 29*time.Millisecond<<i, time.Minute)
		}
	},
	"too many retries make a dead letter, which is resent from its step": func(r *rig) {
		var mended atomic.Bool
		r.work(recipe.New("r", r.step("a", nil), r.step("b", func(context.Context, *run) error {
			return map[bool]error{false: errors.New("the bank is closed")}[mended.Load()]
		}), r.step("c", nil)))
		id := r.start("r", "")
		status := r.died(id, "the bank is closed")
		expect.Equal(r.T, "state", fmt.Sprintln(status.Step, status.Attempts, status.Reason, string(status.Message)), `b 3 exhausted {"data":["a"]}`+"\n")
		mended.Store(true)
		expect.NoError(r.T, r.Resend(r.Context(), id))
		r.done(id, `{"data":["a","b","c"]}`)
		expect.Equal(r.T, "calls", r.called(), []string{"a", "b", "b", "b", "b", "c"})
		expect.Is(r.T, r.Resend(r.Context(), id), recipe.ErrConflict)
	},
	"a rejection makes a dead letter at once": func(r *rig) {
		r.work(recipe.New("r", r.step("a", failing(subscriber.Reject(errors.New("no such order")))), r.step("b", nil)).OnUnrecoverable(r.step("undo", nil)))
		id := r.start("r", "")
		r.died(id, "no such order")
		expect.Equal(r.T, "calls", r.called(), []string{"a"})
		subscribertest.Eventually(r.T, "it can be purged", func() bool { return r.Purge(r.Context(), id) == nil })
		expect.Equal(r.T, "runs", len(r.list(recipe.Filter{})), 0)
	},
	"an unrecoverable step leads to the handler, and then to failed": func(r *rig) {
		r.work(recipe.New("r", r.step("a", nil), r.step("b", failing(subscriber.Unrecoverable(errors.New("declined")))), r.step("c", nil)).
			OnUnrecoverable(r.step("undo", func(_ context.Context, run *run) error { run.Append(run.Failure); return nil })))
		id := r.start("r", `{"error": "older"}`)
		r.failed(id, `{"data":["a","undo","declined"],"error":{"message":"declined"}}`)
		var states []string
		for _, s := range r.inspect(id).Steps {
			states = append(states, s.State)
		}
		expect.Equal(r.T, "steps", states, []string{"done", "failed", "skipped", "done"})
	},
	"an unrecoverable step with no handler makes a dead letter": func(r *rig) {
		r.work(recipe.New("r", r.step("a", failing(subscriber.Unrecoverable(errors.New("declined"))))))
		r.died(r.start("r", ""), "declined")
	},
	"a triggered sequence starts, and this one goes on without it": func(r *rig) {
		proceed := make(chan struct{})
		r.work(recipe.New("other", r.step("o", func(context.Context, *run) error { <-proceed; return nil })),
			recipe.New("r", printing("a", `[7, {"type": "trigger", "key": "sequence.other", "messages": [{"N": 1}, {"N": 2}]}]`), r.step("b", nil)))
		r.done(r.start("r", "", recipe.WithID("id"), recipe.WithCorrelationID("c-1")), `{"data":[7,"b"]}`)
		close(proceed)
		r.done("id/a/1", `{"N":2,"data":["o"]}`)
		expect.Equal(r.T, "correlation", r.inspect("id/a/0").CorrelationID, "c-1")
	},
	"only the last sub-sequence resumes the parent, once": func(r *rig) {
		proceed := make(chan struct{})
		child := recipe.New("child", r.step("c", func(_ context.Context, run *run) error {
			run.Append(run.Input.N)
			if run.Input.N == 0 {
				<-proceed
			}
			return nil
		}))
		r.work(recipe.New("r", each("items", child, 3).Collect(), r.step("after", nil)))
		id := r.start("r", "")
		subscribertest.Eventually(r.T, "two children are done", func() bool {
			s := r.inspect(id)
			return s.State == recipe.Waiting && s.Steps[0].Children.States[recipe.Done] == 2
		})
		close(proceed)
		r.done(id, `{"data":[{"type":"sub-sequence.child.processed","id":3,"results":[["c",0],["c",1],["c",2]]},"after"]}`)
		expect.Equal(r.T, "calls", r.called(), []string{"c", "c", "c", "after"})
	},
	"no sub-sequences resume the parent at once": func(r *rig) {
		r.work(recipe.New("r", each("items", recipe.New("child", r.step("c", nil)), 0)))
		r.done(r.start("r", ""), `{"data":[{"type":"sub-sequence.child.processed","id":0}]}`)
	},
	"a sub-sequence that its unrecoverable handler ends counts as processed": func(r *rig) {
		child := recipe.New("child", r.step("c", failing(subscriber.Unrecoverable(nil)))).OnUnrecoverable(r.step("undo", nil))
		r.work(recipe.New("r", each("items", child, 2)))
		r.done(r.start("r", ""), `{"data":[{"type":"sub-sequence.child.processed","id":2,"failed":[0,1]}]}`)
	},
	"a named trigger starts sequences": func(r *rig) {
		r.work(recipe.New("r", r.step("a", nil)), recipe.Trigger(recipe.Step("nightly", func(_ context.Context, run *run) error {
			run.Append(recipe.Sequence("r", run.Input))
			return nil
		})))
		r.done(r.start("trigger.nightly", `{"N": 4}`, recipe.WithID("t")), `{"N":4,"data":[]}`)
		r.done("t/nightly/0", `{"N":4,"data":["a"]}`)
	},

	"a dead child keeps its parent waiting until it is resent or cancelled": func(r *rig) {
		var mended atomic.Bool
		child := recipe.New("child", r.step("c", func(_ context.Context, run *run) error {
			return map[bool]error{true: subscriber.Reject(nil)}[run.Input.N > 0 && !mended.Load()]
		}))
		r.work(recipe.New("r", each("items", child, 3).Collect()))
		r.start("r", "", recipe.WithID("p"))
		subscribertest.Eventually(r.T, "two children are dead", func() bool {
			return len(r.list(recipe.Filter{Family: "p/items", State: recipe.Dead})) == 2 && r.inspect("p").State == recipe.Waiting
		})
		mended.Store(true)
		expect.NoError(r.T, r.Resend(r.Context(), "p/items/2"))
		r.done("p/items/2", `{"N":2,"data":["c"]}`)
		expect.Equal(r.T, "parent", r.inspect("p").State, recipe.Waiting)
		expect.Fails(r.T, r.Purge(r.Context(), "p/items/1"), "runs cancel")
		expect.NoError(r.T, r.Cancel(r.Context(), "p/items/1"))
		r.done("p", `{"data":[{"type":"sub-sequence.child.processed","id":2,"failed":[1],"results":[["c"],null,["c"]]}]}`)
	},
	"cancelling reaches the grandchildren's running steps": func(r *rig) {
		causes := make(chan error, 4)
		leaf := recipe.New("leaf", r.step("l", func(ctx context.Context, _ *run) error { <-ctx.Done(); causes <- context.Cause(ctx); return nil }), r.step("never", nil))
		r.work(recipe.New("r", each("a", recipe.New("mid", each("b", leaf, 2)), 2), r.step("never", nil)))
		id := r.start("r", "")
		subscribertest.Eventually(r.T, "the leaves run", func() bool { return len(r.called()) == 4 })
		expect.NoError(r.T, r.Cancel(r.Context(), id))
		for range 4 {
			expect.Is(r.T, <-causes, recipe.ErrCancelled)
		}
		_, err := r.wait(id)
		expect.Is(r.T, err, recipe.ErrCancelled)
		expect.Equal(r.T, "cancelled runs and calls", []int{len(r.list(recipe.Filter{State: recipe.Cancelled})), len(r.called())}, []int{7, 4})
	},
	"a second start with an ID is the same run": func(r *rig) {
		r.work(recipe.New("r", r.step("a", nil)), recipe.New("other", r.step("o", nil)))
		for n := range 2 {
			r.done(r.start("r", fmt.Sprintf(`{"N":%d}`, n), recipe.WithID("注文/17")), `{"N":0,"data":["a"]}`)
		}
		_, err := r.Start(r.Context(), "other", nil, recipe.WithID("注文/17"))
		expect.Is(r.T, err, recipe.ErrConflict)
		expect.Equal(r.T, "calls", r.called(), []string{"a"})
	},
	"a message may fill its limit, and past it the run keeps its last good state": func(r *rig) {
		r.work(recipe.New("r", r.step("a", nil), printing("b", `"`+strings.Repeat("y", 100)+`"`)))
		message := `{"text":"` + strings.Repeat("x", recipe.MaxMessage-50) + `"`
		expect.Equal(r.T, "message", string(r.died(r.start("r", message+"}"), "too large").Message), message+`,"data":["a"]}`)
	},
}

func TestFlowchart(t *testing.T) {
	for kind, start := range stores {
		t.Run(kind, func(t *testing.T) {
			create := start(t)
			for _, tests := range []map[string]func(*rig){flowchart, flows} {
				for name, test := range tests {
					t.Run(name, func(t *testing.T) { test(newRig(t, create(t))) })
				}
			}
		})
	}
}
