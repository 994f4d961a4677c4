package recipe_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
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

// faulty is one process's connection to a store. From its nth change, of which
// a random part is applied, it can only read.
type faulty struct {
	store.Store
	down    atomic.Bool
	changes atomic.Int64
	crashAt int64
	random  *rand.Rand
}

func (f *faulty) crashes() bool { return f.changes.Add(1) == f.crashAt && !f.down.Swap(true) }

func (f *faulty) Write(ctx context.Context, writes []store.Write) ([]error, error) {
	if f.crashes() {
		for _, w := range writes {
			if f.random.IntN(2) == 0 {
				_, _ = f.Store.Write(ctx, []store.Write{w})
			}
		}
	}
	if f.down.Load() {
		return nil, errDown
	}
	return f.Store.Write(ctx, writes)
}

func (f *faulty) Claim(ctx context.Context, c store.Claim) ([]store.Record, error) {
	if f.crashes() && f.random.IntN(2) == 0 {
		_, _ = f.Store.Claim(ctx, c)
	}
	if f.down.Load() {
		return nil, errDown
	}
	return f.Store.Claim(ctx, c)
}

func TestCrashAtEveryWrite(t *testing.T) {
	for seed := range uint64(6) {
		crashAt := int64(1)
		for crashed := true; crashed; crashAt++ {
			synctest.Test(t, func(t *testing.T) { crashed = crashOnce(t, seed, crashAt) })
		}
		expect.Between(t, "writes tried", crashAt, 20, 200)
	}
}

func crashOnce(t *testing.T, seed uint64, crashAt int64) (crashed bool) {
	memory, quiet := new(store.Memory), subscriber.WithLogger(slog.New(slog.DiscardHandler))
	observer := recipe.NewEngine(memory, quiet)
	var listed atomic.Int32
	guarded := func(name string) *recipe.StepSpec {
		return recipe.Step(name, func(ctx context.Context, run *run) error {
			status, err := observer.Inspect(ctx, run.ID)
			if err != nil || status.Step != name {
				t.Errorf("seed %d, write %d: step %s of %s runs while the store has it at %q (%v)", seed, crashAt, name, run.ID, status.Step, err)
			}
			run.Append(fmt.Sprint(name, run.Input.N))
			return nil
		})
	}
	child := recipe.New("child", guarded("c"), guarded("d").On("limited"))
	// A listing that runs again gives other items, so children of two listings would show.
	parent := recipe.New("parent", guarded("a"), recipe.Each("items", child, func(context.Context, *run) ([]input, error) {
		n := 10 * int(listed.Add(1))
		return []input{{n}, {n + 1}, {n + 2}}, nil
	}).Collect(), guarded("z"))
	worker := func(s store.Store) *recipe.Engine {
		e := recipe.NewEngine(s, quiet)
		e.Queue("limited", recipe.Limit{Concurrency: 1})
		e.Add(parent)
		return e
	}

	id, err := worker(memory).Start(t.Context(), "parent", nil)
	expect.NoError(t, err)
	connection := &faulty{Store: memory, crashAt: crashAt, random: rand.New(rand.NewPCG(seed, uint64(crashAt)))}
	doomed := worker(connection)
	launch(t, doomed.Run)
	defer doomed.Abort()
	time.Sleep(time.Second)
	crashed = connection.down.Swap(true)

	launch(t, worker(memory).Run)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	status, err := observer.Wait(ctx, id)
	expect.NoError(t, err)
	n := 10 * listed.Load()
	expect.Equal(t, fmt.Sprint("seed ", seed, ", write ", crashAt), string(status.Message), fmt.Sprintf(
		`{"data":["a0",{"type":"sub-sequence.child.processed","id":3,"results":[["c%d","d%[1]d"],["c%d","d%[2]d"],["c%d","d%[3]d"]]},"z0"]}`, n, n+1, n+2))
	pages, err := memory.Count(ctx, store.Filter{Kind: "page", State: "frozen"})
	expect.NoError(t, err)
	expect.Equal(t, "pages left", pages, 0)
	return crashed
}
