//go:build unix

package speed

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

type job struct {
	Key      string `json:"key,omitempty"`
	Priority int    `json:"priority,omitempty"`
}

func nothing(name string) *recipe.StepSpec {
	return recipe.Step(name, func(context.Context, *recipe.Run[job]) error { return nil })
}

// onSharedStores gives bench a function that connects to one empty database, as often as separate processes would.
func onSharedStores(b *testing.B, bench func(b *testing.B, connect func() store.Store)) {
	b.Run("sqlite", func(b *testing.B) {
		path := filepath.Join(b.TempDir(), "state.db")
		bench(b, func() store.Store { return closing(b, sqlite.New(path)) })
	})
	b.Run("postgres", func(b *testing.B) {
		url := testenv.Postgres(b).Database(b)
		bench(b, func() store.Store { return closing(b, postgres.New(url)) })
	})
}

func engineOf(b *testing.B, s store.Store, recipes ...*recipe.Recipe) *recipe.Engine {
	e := recipe.NewEngine(s, quiet)
	e.Queue("limited", recipe.Limit{Concurrency: 256})
	e.Add(recipes...)
	_, err := e.Counts(b.Context()) // the schema is made before the clock starts
	expect.NoError(b, err)
	return e
}

// startMany starts n runs from enough goroutines to fill the store's commits.
func startMany(b *testing.B, e *recipe.Engine, name string, n int, input job) {
	const each = 16
	done := make(chan struct{})
	for range each {
		go func() {
			together(b, n/each, func(int) error {
				_, err := e.Start(b.Context(), name, input)
				return err
			})
			done <- struct{}{}
		}()
	}
	for range each {
		<-done
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it cannot fail for this process
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkMillionWaiting reports what a worker costs while half a million runs sleep and as many await a signal.
func BenchmarkMillionWaiting(b *testing.B) {
	onSharedStores(b, func(b *testing.B, connect func() store.Store) {
		recipes := []*recipe.Recipe{recipe.New("sleeps", recipe.Sleep("nap", 24*time.Hour)), recipe.Of[job]("awaits", recipe.Await[int]("go", 24*time.Hour)).Recipe}
		filled := connect()
		starter := engineOf(b, filled, recipes...)
		startMany(b, starter, "sleeps", 500_000, job{})
		startMany(b, starter, "awaits", 500_000, job{})
		expect.NoError(b, filled.Close())

		running(b, engineOf(b, connect(), recipes...).Run)
		time.Sleep(5 * time.Second)
		runtime.GC()
		const idle = 20 * time.Second
		before := cpuTime()
		time.Sleep(idle)
		report(b, 100*float64(cpuTime()-before)/float64(idle), "%-of-a-core")
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		report(b, float64(memory.HeapAlloc)/(1<<20), "heap-MiB")
	})
}

// BenchmarkSignalLatency reports the time from a signal through one connection until the next step begins on another.
func BenchmarkSignalLatency(b *testing.B) {
	onSharedStores(b, func(b *testing.B, connect func() store.Store) {
		woken := make(chan time.Time)
		waits := recipe.Of[job]("r", recipe.Await[int]("go", 0), recipe.Step("next", func(context.Context, *recipe.Run[job]) error {
			woken <- time.Now()
			return nil
		}))
		running(b, engineOf(b, connect(), waits.Recipe).Run)
		sender := engineOf(b, connect(), waits.Recipe)
		var ids []string
		for range 21 {
			id, err := sender.Start(b.Context(), "r", nil)
			expect.NoError(b, err)
			ids = append(ids, id)
		}
		var times []time.Duration
		for i, id := range ids {
			time.Sleep(1100*time.Millisecond + time.Duration(i)*7*time.Millisecond) // long enough for a poller to slow down
			start := time.Now()
			_, err := sender.Signal(b.Context(), id, "go", 1)
			expect.NoError(b, err)
			times = append(times, (<-woken).Sub(start))
		}
		slices.Sort(times)
		report(b, times[len(times)/2].Seconds()*1000, "p50-ms")
	})
}

// BenchmarkKeyedRuns compares runs of five steps with and without keys or a limit, and beside a long key.
func BenchmarkKeyedRuns(b *testing.B) {
	onSharedStores(b, func(b *testing.B, connect func() store.Store) {
		five := func(name, queue string) *recipe.Flow[job] {
			var steps []recipe.AnyStep
			for i := range 5 {
				steps = append(steps, nothing(fmt.Sprint(i)).On(queue))
			}
			return recipe.Of[job](name, steps...).Key(func(j job) string { return j.Key })
		}
		stuck := recipe.Of[job]("stuck", nothing("a"), recipe.Await[int]("never", 0)).Key(func(j job) string { return j.Key })
		e := engineOf(b, connect(), five("plain", "").Recipe, five("limited", "limited").Recipe, stuck.Recipe)
		running(b, e.Run)
		const runs, keys = 20_000, 10_000
		rate := func(name string, keyed bool) float64 {
			var started atomic.Int64
			return finish(b, e, runs, func(id string) error {
				var input job
				if keyed {
					input.Key = fmt.Sprint(started.Add(1) % keys)
				}
				_, err := e.Start(b.Context(), name, input, recipe.WithID(id))
				return err
			})
		}
		rate("plain", false) // so that every figure is from a store that has been in use
		plain, keyed := rate("plain", false), rate("plain", true)
		report(b, plain, "runs/s")
		report(b, 100*keyed/plain, "%-keyed")
		report(b, 100*rate("limited", false)/plain, "%-limited")
		startMany(b, e, "stuck", 100_000, job{Key: "long"})
		report(b, 100*rate("plain", true)/keyed, "%-beside-long-key")
	})
}

// BenchmarkPriority reports how soon an urgent run from another connection begins behind 100,000 slow ones.
func BenchmarkPriority(b *testing.B) {
	onSharedStores(b, func(b *testing.B, connect func() store.Store) {
		var begun atomic.Int64
		urgent := make(chan time.Time, 1)
		slow := func(name string) *recipe.StepSpec {
			return recipe.Step(name, func(_ context.Context, run *recipe.Run[job]) error {
				begun.Add(1)
				if run.Input.Priority > 0 && name == "a" {
					urgent <- time.Now()
				}
				time.Sleep(100 * time.Millisecond)
				return nil
			})
		}
		r := recipe.Of[job]("r", slow("a"), slow("b")).Priority(func(j job) int { return j.Priority })
		starter := engineOf(b, connect(), r.Recipe)
		startMany(b, starter, "r", 100_000, job{})
		running(b, engineOf(b, connect(), r.Recipe).Run)
		subscribertest.Eventually(b, "the backlog is being worked on", func() bool { return begun.Load() > 2000 })
		start := time.Now()
		_, err := r.Start(b.Context(), starter, job{Priority: 9})
		expect.NoError(b, err)
		report(b, (<-urgent).Sub(start).Seconds()*1000, "ms")
	})
}

// BenchmarkCancel reports how long after the cancel of 100,000 children, from another connection, a step still begins.
func BenchmarkCancel(b *testing.B) {
	onSharedStores(b, func(b *testing.B, connect func() store.Store) {
		var lastStart atomic.Int64
		child := recipe.New("child", recipe.Step("a", func(context.Context, *recipe.Run[job]) error {
			lastStart.Store(time.Now().UnixNano())
			time.Sleep(100 * time.Millisecond)
			return nil
		}))
		parent := recipe.New("parent", recipe.Each("items", child, func(context.Context, *recipe.Run[job]) ([]job, error) { return make([]job, 100_000), nil }))
		running(b, engineOf(b, connect(), parent).Run)
		operator := engineOf(b, connect(), parent)
		id, err := operator.Start(b.Context(), "parent", nil)
		expect.NoError(b, err)
		subscribertest.Eventually(b, "all children exist", func() bool {
			time.Sleep(200 * time.Millisecond)
			n, _ := operator.Count(b.Context(), recipe.Filter{Recipe: "parent", State: recipe.Waiting}, 0)
			return n == 1
		})
		start := time.Now()
		expect.NoError(b, operator.Cancel(b.Context(), id))
		report(b, time.Since(start).Seconds(), "s/cancel")
		time.Sleep(3 * time.Second)
		report(b, time.Unix(0, lastStart.Load()).Sub(start).Seconds(), "s/last-step")
	})
}
