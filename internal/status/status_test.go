package status_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/status"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

// severable is a store that a process can lose touch with, as if it were killed.
type severable struct {
	store.Store
	severed atomic.Bool
	writes  atomic.Int64
}

func (s *severable) Write(ctx context.Context, writes ...store.Write) []error {
	if s.severed.Load() {
		return []error{errors.New("out of reach")}
	}
	s.writes.Add(1)
	return s.Store.Write(ctx, writes...)
}

func TestDaemonsAreLiveWhileTheyBeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(store.Memory)
		start := func(s store.Store, version string) (stop func()) {
			ctx, cancel := context.WithCancel(t.Context())
			var wg sync.WaitGroup
			wg.Go(func() { status.Beat(ctx, s, status.Daemon{Version: version}, slog.New(slog.DiscardHandler)) })
			time.Sleep(time.Second)
			return func() {
				cancel()
				wg.Wait()
			}
		}
		live := func() (versions []string) {
			for _, d := range (status.Source{Store: db}).Read(t.Context()).Daemons {
				versions = append(versions, d.Version)
			}
			return versions
		}
		far := &severable{Store: db}
		defer start(far, "far")()
		time.Sleep(time.Hour)
		expect.Equal(t, "after an hour", live(), []string{"far"})
		expect.Between(t, "writes", far.writes.Load(), 360, 361)

		far.severed.Store(true)
		time.Sleep(31 * time.Second)
		stop := start(db, "near")
		expect.Equal(t, "after one has vanished", live(), []string{"near"})
		stop()
		expect.Equal(t, "after a stop", live(), nil)

		far.severed.Store(false)
		time.Sleep(11 * time.Second)
		expect.Equal(t, "after its return", live(), []string{"far"})
	})
}

type measured struct {
	queue.Queue
	name  string
	depth queue.Depth
	err   error
}

func (m measured) Info() queue.Info { return queue.Info{Name: m.name, System: "test"} }

func (m measured) Depth(context.Context) (queue.Depth, error) { return m.depth, m.err }

func TestReportHasWhatCanBeKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(store.Memory)
		engine := recipe.NewEngine(db, subscriber.WithLogger(slog.New(slog.DiscardHandler)))
		engine.Add(recipe.New("order", recipe.Step("ship", func(context.Context, *recipe.Run[struct{}]) error { return nil })))
		engine.Schedule(recipe.Schedule{Name: "nightly", Cron: "0 3 * * *", Recipe: "order"})
		_, err := engine.Start(t.Context(), "order", struct{}{})
		expect.NoError(t, errors.Join(err, engine.Pause(t.Context(), "deploy\x1b")))
		report := status.Source{Store: db, Place: "state.db", Engine: engine, Queues: []queue.Queue{
			measured{name: "stuck", depth: queue.Depth{Messages: 500, OldestAge: 90 * time.Second}},
			measured{name: "ageless", depth: queue.Depth{Messages: 7, OldestAge: -1}},
			measured{name: "secretive", err: errors.ErrUnsupported},
			measured{name: "down", err: errors.New("connection refused")},
		}}.Read(t.Context())
		expect.Equal(t, "problems", report.Problems, []string{`queue "down": connection refused`})

		var printed strings.Builder
		expect.NoError(t, report.WriteText(&printed))
		expect.Contains(t, strings.Join(strings.Fields(printed.String()), " "),
			"Store state.db", "Runs 1 running", `Paused deploy\x1b since`, "stuck test 500 1.5 min", "ageless test 7 unknown",
			"secretive test unknown unknown", "nightly order - - 2000-01-01T03:00:00Z")
		encoded, err := json.Marshal(report)
		expect.NoError(t, err)
		expect.Contains(t, string(encoded), `"daemons":[]`, `"depth":500,"oldest_age_seconds":90`, `"depth":null`, `"running":1`)
	})
}
