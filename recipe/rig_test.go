package recipe_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp/firestore"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

type (
	input struct{ N int }
	run   = recipe.Run[input]
)

// stores has, for each kind, a function that starts its server and returns a maker of empty stores.
var stores = map[string]func(*testing.T) func(*testing.T) store.Store{
	"memory": func(*testing.T) func(*testing.T) store.Store {
		return func(*testing.T) store.Store { return new(store.Memory) }
	},
	"sqlite": func(*testing.T) func(*testing.T) store.Store {
		return func(t *testing.T) store.Store { return sqlite.New(filepath.Join(t.TempDir(), "state.db")) }
	},
	"postgres": func(t *testing.T) func(*testing.T) store.Store {
		server := testenv.Postgres(t)
		return func(t *testing.T) store.Store { return postgres.New(server.Database(t)) }
	},
	"firestore": func(t *testing.T) func(*testing.T) store.Store {
		t.Setenv("FIRESTORE_EMULATOR_HOST", testenv.Firestore(t))
		return func(*testing.T) store.Store {
			return firestore.New("test-project", firestore.WithCollection(rand.Text()))
		}
	},
}

func TestMain(m *testing.M) {
	if address := os.Getenv(workerStore); address != "" {
		workerMain(address)
	}
	m.Run()
}

// A rig is an engine with its queues, and a log of the steps that ran.
type rig struct {
	*testing.T
	*recipe.Engine
	store           store.Store
	responses, dead subscriber.Queue

	mu    sync.Mutex
	calls []string
}

func newRig(t *testing.T, s store.Store) *rig {
	r := &rig{T: t, store: s, responses: subscribertest.NewQueue("responses"), dead: subscribertest.NewQueue("dead")}
	t.Cleanup(func() {
		for _, c := range []interface{ Close() error }{r.responses, r.dead, s} {
			expect.NoError(t, c.Close())
		}
	})
	r.Engine = r.newEngine()
	return r
}

func bubble(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newRig(t, new(store.Memory))) })
}

func (r *rig) options() []subscriber.Option {
	return []subscriber.Option{subscriber.WithLogger(subscribertest.Logger(r.T)), subscriber.WithResponseQueue(r.responses), subscriber.WithDeadLetterQueue(r.dead)}
}

func (r *rig) newEngine(more ...subscriber.Option) *recipe.Engine {
	return recipe.NewEngine(r.store, append(r.options(), more...)...)
}

// launch calls run until the test ends or the result is called, which waits for it.
func launch(tb testing.TB, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		expect.NoError(tb, <-done)
	})
	tb.Cleanup(stop)
	return stop
}

// work adds recipes and runs the engine.
func (r *rig) work(recipes ...*recipe.Recipe) (stop func()) {
	r.Add(recipes...)
	return launch(r.T, r.Engine.Run)
}

// step returns a step that notes its call, does what f does if that is not nil, and appends its name.
func (r *rig) step(name string, f func(context.Context, *run) error) *recipe.StepSpec {
	return recipe.Step(name, func(ctx context.Context, run *run) error {
		r.note(run.Step)
		run.Append(run.Step)
		if f != nil {
			return f(ctx, run)
		}
		return nil
	}).Retry(subscriber.Retry{MaxAttempts: 3, Backoff: 20 * time.Millisecond})
}

func failing(err error) func(context.Context, *run) error {
	return func(context.Context, *run) error { return err }
}

// printing returns a step that answers as a command would.
func printing(name, output string) *recipe.StepSpec {
	return recipe.Command(name, subscriber.HandlerFunc(func(context.Context, *subscriber.Request) (subscriber.Message, error) {
		return subscriber.Message{Body: []byte(output)}, nil
	}))
}

// each fans out to n children, which have the inputs 0 to n-1.
func each(name string, child *recipe.Recipe, n int) *recipe.StepSpec {
	return recipe.Each(name, child, func(context.Context, *run) ([]input, error) {
		items := make([]input, n)
		for i := range items {
			items[i].N = i
		}
		return items, nil
	})
}

func (r *rig) called() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.calls)
}

func (r *rig) start(name, message string, opts ...recipe.StartOption) string {
	r.Helper()
	id, err := r.Start(r.Context(), name, []byte(message), opts...)
	expect.NoError(r.T, err)
	return id
}

func (r *rig) wait(id string) (recipe.Status, error) {
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute)
	defer cancel()
	return r.Wait(ctx, id)
}

// done wants the run to be done with this message.
func (r *rig) done(id, message string) {
	r.Helper()
	status, err := r.wait(id)
	expect.NoError(r.T, err)
	expect.Equal(r.T, "message", string(status.Message), message)
	expect.Equal(r.T, "valid", json.Valid(status.Message), true)
}

// failed wants the run to have failed with this message.
func (r *rig) failed(id, message string) {
	r.Helper()
	status, err := r.wait(id)
	expect.Is(r.T, err, recipe.ErrFailed)
	expect.Equal(r.T, "message", string(status.Message), message)
}

// waiting waits until the run waits for something.
func (r *rig) waiting(id, what string) recipe.Status {
	r.Helper()
	var status recipe.Status
	subscribertest.Eventually(r.T, id+" waits for its "+what, func() bool {
		status = r.inspect(id)
		return status.Wait != nil && status.Wait.For == what
	})
	return status
}

func (r *rig) signal(id, name, value string) error {
	_, err := r.Signal(r.Context(), id, name, []byte(value))
	return err
}

// undoable is a step with an undo, which notes its call as "-NAME".
func (r *rig) undoable(name string, f func(context.Context, *run) error) *recipe.StepSpec {
	return r.step(name, f).Undo(r.undo(nil))
}

func (r *rig) undo(f func(context.Context, *run) error) *recipe.StepSpec {
	return recipe.Step("", func(ctx context.Context, run *run) error {
		r.note("-" + run.Step)
		if f != nil {
			return f(ctx, run)
		}
		return nil
	}).Retry(subscriber.Retry{MaxAttempts: 2, Backoff: 20 * time.Millisecond})
}

func (r *rig) note(call string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, call)
}

func (r *rig) wantCalls(want string) {
	r.Helper()
	expect.Equal(r.T, "calls", strings.Join(r.called(), " "), want)
}

// died wants the run to be dead with this cause, and published as a dead letter.
func (r *rig) died(id, cause string) recipe.Status {
	r.Helper()
	status, err := r.wait(id)
	expect.Is(r.T, err, recipe.ErrDead)
	expect.Contains(r.T, status.Cause, cause)
	letter := subscribertest.Next(r.T, r.dead)
	expect.Equal(r.T, "dead letter", []string{letter.Headers["x-dead-id"], string(letter.Body)}, []string{id, string(status.Message)})
	return status
}

func (r *rig) inspect(id string) recipe.Status {
	r.Helper()
	status, err := r.Inspect(r.Context(), id)
	expect.NoError(r.T, err)
	return status
}

func (r *rig) list(f recipe.Filter) (ids []string) {
	for status, err := range r.List(r.Context(), f) {
		expect.NoError(r.T, err)
		ids = append(ids, status.ID)
	}
	return ids
}
