package recipe_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

// With these variables the test binary is a worker process.
const workerStore, workerJournal = "TEST_WORKER_STORE", "TEST_WORKER_JOURNAL"

// An event is a line of the journal that all workers append to.
type event struct {
	Run, Step  string
	Start, End time.Time
	Again      bool // the store already had the step as done
}

func connect(address string) store.Store {
	if strings.HasPrefix(address, "postgres") {
		return postgres.New(address)
	}
	return sqlite.New(address)
}

func cluster(e *recipe.Engine, journal io.Writer) {
	step := func(name string, takes time.Duration) *recipe.StepSpec {
		return recipe.Step(name, func(ctx context.Context, run *run) error {
			start := time.Now()
			status, err := e.Inspect(ctx, run.ID)
			if err != nil {
				return err
			}
			time.Sleep(takes)
			run.Append(name)
			return json.NewEncoder(journal).Encode(event{run.ID, name, start, time.Now(), status.Step != name && ctx.Err() == nil})
		}).Retry(subscriber.Retry{MaxAttempts: 100})
	}
	e.Lease, e.Workers = 2*time.Second, 8
	e.Queue("narrow", recipe.Limit{Concurrency: 2})
	e.Queue("paced", recipe.Limit{Rate: 10})
	e.Queue("stuck", recipe.Limit{Rate: 0.0001})
	e.Add(recipe.New("parent", step("first", 0), each("items", recipe.New("child", step("c", 20*time.Millisecond), step("d", 0)), 10), step("last", 0)),
		recipe.New("narrow", step("narrow", 50*time.Millisecond).On("narrow")), recipe.New("paced", step("paced", 0).On("paced")),
		recipe.New("stuck", step("stuck", 0).On("stuck")))
}

func workerMain(address string) {
	journal, err := os.OpenFile(os.Getenv(workerJournal), os.O_APPEND|os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // it ends with the test
		os.Exit(0)
	}()
	e := recipe.NewEngine(connect(address))
	cluster(e, journal)
	log.Fatal(e.Run(context.Background()))
}

type processes struct {
	*rig
	address, journal string
}

func onSharedStores(t *testing.T, test func(processes)) {
	for kind, address := range map[string]func(*testing.T) string{
		"sqlite":   func(t *testing.T) string { return filepath.Join(t.TempDir(), "state.db") },
		"postgres": func(t *testing.T) string { return testenv.Postgres(t).Database(t) },
	} {
		t.Run(kind, func(t *testing.T) {
			p := processes{address: address(t), journal: filepath.Join(t.TempDir(), "journal")}
			p.rig = newRig(t, connect(p.address))
			cluster(p.Engine, nil)
			test(p)
		})
	}
}

func (p processes) spawn() (kill func()) {
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), workerStore+"="+p.address, workerJournal+"="+p.journal), p.Output()
	_, err := cmd.StdinPipe()
	expect.NoError(p.T, errors.Join(err, cmd.Start()))
	kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	p.Cleanup(kill)
	return kill
}

func (p processes) events(step string) (events []event) {
	data, _ := os.ReadFile(p.journal)
	for line := range strings.Lines(string(data)) {
		if e := (event{}); json.Unmarshal([]byte(line), &e) == nil && (step == "" || e.Step == step) {
			events = append(events, e)
		}
	}
	slices.SortFunc(events, func(a, b event) int { return a.Start.Compare(b.Start) })
	return events
}

func TestKilledWorkers(t *testing.T) {
	onSharedStores(t, func(p processes) {
		const parents = 20
		for i := range parents {
			p.start("parent", "", recipe.WithID(fmt.Sprint(i)))
		}
		random, workers := rand.New(rand.NewPCG(3, 4)), []func(){p.spawn(), p.spawn()}
		for progress := 10; progress < 22*parents-60; progress += 20 + random.IntN(50) {
			subscribertest.Eventually(p.T, "the workers get on", func() bool { return len(p.events("")) >= progress })
			i := random.IntN(len(workers))
			workers[i]()
			workers[i] = p.spawn()
		}
		for i := range parents {
			p.done(fmt.Sprint(i), `{"data":["first",{"type":"sub-sequence.child.processed","id":10},"last"]}`)
		}
		resumed := map[string]time.Time{}
		for _, e := range slices.Backward(p.events("last")) {
			resumed[e.Run] = e.Start
		}
		for _, e := range p.events("") {
			parent, _, isChild := strings.Cut(e.Run, "/")
			expect.Equal(p.T, "a checkpointed step ran again", e.Again, false)
			expect.Equal(p.T, "a child ran after its parent had resumed", isChild && e.End.After(resumed[parent]), false)
		}
	})
}

func TestLimitsHoldAcrossProcesses(t *testing.T) {
	onSharedStores(t, func(p processes) {
		for range 3 {
			p.spawn()
		}
		const each = 30
		var ids []string
		for range each {
			p.start("stuck", "")
			ids = append(ids, p.start("narrow", ""), p.start("paced", ""))
		}
		// These end although the runs before them wait for hours.
		for _, id := range append(ids, p.start("parent", "")) {
			_, err := p.wait(id)
			expect.NoError(p.T, err)
		}
		expect.Equal(p.T, "steps on the throttled queue", len(p.events("stuck")), 1)

		narrow, peak := p.events("narrow"), 0
		for _, e := range narrow {
			others := slices.DeleteFunc(slices.Clone(narrow), func(o event) bool { return o.Start.After(e.Start) || !o.End.After(e.Start) })
			peak = max(peak, len(others))
		}
		expect.Equal(p.T, "peak concurrency", peak, 2)
		paced := p.events("paced")
		for i := range each - 20 { // a step may start late, which would shorten a single gap
			expect.Between(p.T, "time for 20 steps", paced[i+20].Start.Sub(paced[i].Start), 1600*time.Millisecond, time.Minute)
		}
	})
}
