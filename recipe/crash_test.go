package recipe_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

var errDown = errors.New("the store is out of reach")

// faulty is one process's connection to a store. Its nth change fails, after a
// random part of it was applied. Unless it recovers, it can then only read.
type faulty struct {
	store.Store
	down     atomic.Bool
	changes  atomic.Int64
	failAt   int64
	recovers bool
	random   *rand.Rand
}

// fails reports whether this is the change that fails.
func (f *faulty) fails() bool {
	if f.down.Load() || f.changes.Add(1) != f.failAt {
		return false
	}
	f.down.Store(!f.recovers)
	return true
}

func (f *faulty) Write(ctx context.Context, writes ...store.Write) []error {
	failing := f.fails()
	if !failing && !f.down.Load() {
		return f.Store.Write(ctx, writes...)
	}
	results := make([]error, len(writes))
	for i, w := range writes {
		if failing && f.random.IntN(2) == 0 {
			f.Store.Write(ctx, w)
		}
		results[i] = errDown
	}
	return results
}

func (f *faulty) Claim(ctx context.Context, c store.Claim) (store.Claimed, error) {
	if f.down.Load() {
		return store.Claimed{}, errDown
	}
	claimed, err := f.Store.Claim(ctx, c)
	if len(claimed.Records) > 0 && f.fails() {
		return store.Claimed{}, errDown
	}
	return claimed, err
}

// A crashTrial is some runs on a worker whose store fails once.
type crashTrial struct {
	*testing.T
	memory   *store.Memory
	observer *recipe.Engine
	attempts int

	mu    sync.Mutex
	calls []string // "RUN STEP", for each call
}

var quiet = subscriber.WithLogger(slog.New(slog.DiscardHandler))

// guarded is a step that checks that the store has its run there, so that none runs again once it is checkpointed.
func (c *crashTrial) guarded(name string, result error) *recipe.StepSpec {
	return recipe.Step(name, func(ctx context.Context, run *run) error {
		status, err := c.observer.Inspect(ctx, run.ID)
		if status.State != recipe.Cancelled && (err != nil || status.Step != run.Step || status.Undoing != (name == "undo")) {
			c.Errorf("%s of step %s of %s runs while the store has it at %q (%v)", name, run.Step, run.ID, status.Step, err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.calls = append(c.calls, run.ID+" "+strings.Replace(name, "undo", "-"+run.Step, 1))
		run.Append(fmt.Sprint(name, run.Input.N))
		return result
	}).Retry(subscriber.Retry{MaxAttempts: c.attempts})
}

// callsOf returns a run's calls in order. A call that a crash made happen twice in a row counts once.
func (c *crashTrial) callsOf(id string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var own []string
	for _, call := range c.calls {
		name, ok := strings.CutPrefix(call, id+" ")
		if ok && (c.attempts == 1 || len(own) == 0 || own[len(own)-1] != name) {
			own = append(own, name)
		}
	}
	return strings.Join(own, " ")
}

func (c *crashTrial) wait(id string) recipe.Status {
	// A parent that has missed its wake-up would take an hour.
	ctx, cancel := context.WithTimeout(c.Context(), 2*time.Minute)
	defer cancel()
	status, err := c.observer.Wait(ctx, id)
	if status.ID == "" {
		c.Fatalf("run %s has not ended: %v", id, err)
	}
	return status
}

// A crashStory returns its recipes, and a function that starts runs through an engine and then checks them.
type crashStory func(*crashTrial) ([]*recipe.Recipe, func(*recipe.Engine))

var crashStories = map[string]crashStory{
	"fan-out": func(c *crashTrial) ([]*recipe.Recipe, func(*recipe.Engine)) {
		var listed atomic.Int32
		child := recipe.New("child", c.guarded("c", nil), c.guarded("d", nil).On("limited"))
		// A listing that runs again gives other items, so children of two listings would show.
		items := recipe.Each("items", child, func(context.Context, *run) ([]input, error) {
			n := 10 * int(listed.Add(1))
			return []input{{n}, {n + 1}, {n + 2}}, nil
		})
		return []*recipe.Recipe{recipe.New("r", c.guarded("a", nil), items.Collect(), c.guarded("z", nil))}, func(e *recipe.Engine) {
			_, err := e.Start(c.Context(), "r", nil, recipe.WithID("p"))
			expect.NoError(c, err)
			message := string(c.wait("p").Message)
			n := 10 * listed.Load()
			expect.Equal(c, "message", message, fmt.Sprintf(
				`{"data":["a0",{"type":"sub-sequence.child.processed","id":3,"results":[["c%d","d%[1]d"],["c%d","d%[2]d"],["c%d","d%[3]d"]]},"z0"]}`, n, n+1, n+2))
			expect.Equal(c, "calls", c.callsOf("p")+", "+c.callsOf("p/items/1"), "a z, c d")
		}
	},
	"undo of steps and children": func(c *crashTrial) ([]*recipe.Recipe, func(*recipe.Engine)) {
		undoable := func(name string, result error) *recipe.StepSpec {
			return c.guarded(name, result).Undo(c.guarded("undo", nil))
		}
		order := recipe.New("r", undoable("a", nil), each("items", recipe.New("child", undoable("c", nil)), 2),
			undoable("b", nil).On("limited"), undoable("fails", subscriber.Reject(nil))).OnUnrecoverable(c.guarded("handler", nil))
		return []*recipe.Recipe{order}, func(e *recipe.Engine) {
			_, err := e.Start(c.Context(), "r", nil, recipe.WithID("p"))
			expect.NoError(c, err)
			expect.Equal(c, "states", []recipe.State{c.wait("p").State, c.wait("p/items/1").State}, []recipe.State{recipe.Failed, recipe.Failed})
			expect.Equal(c, "calls", c.callsOf("p")+", "+c.callsOf("p/items/1"), "a b fails -fails -b -a handler, c -c")
		}
	},
	"sleep, signal, key and cancel": func(c *crashTrial) ([]*recipe.Recipe, func(*recipe.Engine)) {
		never := recipe.When(func(*run) bool { return false }, c.guarded("never", nil))
		order := recipe.Of[input]("r", c.guarded("a", nil).Undo(c.guarded("undo", nil)), recipe.Sleep("nap", time.Second), never,
			recipe.Await[int]("go", 0), recipe.Await[int]("late", time.Second).Optional(), c.guarded("z", nil)).Key(func(input) string { return "k" })
		return []*recipe.Recipe{order.Recipe}, func(e *recipe.Engine) {
			for _, id := range []string{"first", "second"} {
				_, err := e.Start(c.Context(), "r", nil, recipe.WithID(id))
				expect.NoError(c, err)
			}
			time.Sleep(time.Minute)
			expect.Equal(c, "calls of the run that waits for its key", c.callsOf("second"), "")
			_, err := e.Signal(c.Context(), "second", "go", 7)
			expect.NoError(c, errors.Join(err, e.Cancel(c.Context(), "first")))
			expect.Equal(c, "state", c.wait("first").State, recipe.Cancelled)
			expect.Equal(c, "message", string(c.wait("second").Message), `{"data":["a0",{"type":"signal.go","value":7},{"type":"signal.late","timed_out":true},"z0"]}`)
			expect.Equal(c, "calls", c.callsOf("first")+", "+c.callsOf("second"), "a -a, a z")
		}
	},
	"schedule": func(c *crashTrial) ([]*recipe.Recipe, func(*recipe.Engine)) {
		return []*recipe.Recipe{recipe.New("ticking", c.guarded("a", nil), c.guarded("b", nil))}, func(*recipe.Engine) {
			time.Sleep(5*time.Minute + 50*time.Second)
			for minute := 2; minute <= 5; minute++ {
				expect.Equal(c, "calls", c.callsOf(fmt.Sprintf("s@2000-01-01T00:0%d:00Z", minute)), "a b")
			}
		}
	},
}

// atEveryWrite tells each story with a failure at the worker's first write, then at its second, and so on.
func atEveryWrite(t *testing.T, recovers bool) {
	for name, story := range crashStories {
		for seed := range uint64(3) {
			failAt := int64(1)
			for reached := true; reached && !t.Failed(); failAt++ {
				synctest.Test(t, func(t *testing.T) {
					connection := &faulty{failAt: failAt, recovers: recovers, random: rand.New(rand.NewPCG(seed, uint64(failAt)))}
					failOnce(t, story, connection)
					reached = connection.changes.Load() >= failAt
				})
			}
			if t.Failed() {
				t.Fatalf("%s: seed %d, write %d", name, seed, failAt-1)
			}
			expect.Between(t, "writes tried", failAt, 15, 300)
		}
	}
}

func failOnce(t *testing.T, story crashStory, connection *faulty) {
	c := &crashTrial{T: t, memory: new(store.Memory), attempts: 5}
	if connection.recovers {
		c.attempts = 1 // a lost reply must use no attempt, and repeat no call
	}
	connection.Store = c.memory
	c.observer = recipe.NewEngine(c.memory, quiet)
	recipes, tell := story(c)
	engine := func(s store.Store) *recipe.Engine {
		e := recipe.NewEngine(s, quiet)
		e.Queue("limited", recipe.Limit{Concurrency: 1})
		e.Add(recipes...)
		if recipes[0].Name() == "ticking" {
			e.Schedule(recipe.Schedule{Name: "s", Cron: "@every 1m", Recipe: "ticking"})
		}
		return e
	}
	first := engine(connection)
	launch(t, first.Run)
	defer first.Abort()
	launch(t, func(ctx context.Context) error { // its replacement starts once it is cut off
		for !connection.down.Load() && ctx.Err() == nil {
			time.Sleep(time.Second)
		}
		first.Abort()
		return engine(c.memory).Run(ctx)
	})
	tell(engine(c.memory))
	pages, err := c.memory.Count(t.Context(), store.Filter{Kind: "page", State: "frozen"})
	expect.NoError(t, err)
	expect.Equal(t, "pages left", pages, 0)
}

func TestCrashAtEveryWrite(t *testing.T) { atEveryWrite(t, false) }

func TestLostReplyAtEveryWrite(t *testing.T) { atEveryWrite(t, true) }

// A worker that is cut off for longer than its lease must not cost a step its only attempt.
func TestAnOutageOfTheStoreUsesNoAttempt(t *testing.T) {
	for _, takes := range []time.Duration{5 * time.Second, 25 * time.Second} {
		for range 10 { // who reaches the store first is chance
			synctest.Test(t, func(t *testing.T) {
				disk := &faulty{Store: new(store.Memory)}
				r := newRig(t, disk)
				once := recipe.New("r", r.step("a", sleeping(takes)).Retry(subscriber.Retry{MaxAttempts: 1}))
				other := r.newEngine(quiet)
				other.Add(once)
				launch(t, other.Run)
				r.Engine = r.newEngine(quiet)
				r.work(once)
				id := r.start("r", "")
				time.Sleep(time.Second)
				disk.down.Store(true)
				time.Sleep(40 * time.Second)
				disk.down.Store(false)
				r.done(id, `{"data":["a"]}`)
				// A step that outlasts its lease is stopped, since another worker may have it by then.
				expect.Equal(t, "calls", len(r.called()), 1+int(takes/(15*time.Second)))
			})
		}
	}
}

func TestAWorkerThatDiesUsesAnAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, new(store.Memory))
		once := recipe.New("r", r.step("a", sleeping(5*time.Second)).Retry(subscriber.Retry{MaxAttempts: 1}))
		connection := &faulty{Store: r.store}
		doomed := recipe.NewEngine(connection, quiet)
		doomed.Add(once)
		launch(t, doomed.Run)
		r.Add(once)
		id := r.start("r", "")
		time.Sleep(time.Second)
		connection.down.Store(true)
		doomed.Abort()
		r.work()
		r.died(id, "died or lost the lease during attempt 1")
		r.wantCalls("a")
	})
}
