//go:build unix

package faultrun

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/rabbitmq"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/simplemq"
	"github.com/subscriber/subscriber/store"
)

const (
	workers = 3
	// waitLimit bounds the waits for what takes a few seconds on an idle machine.
	waitLimit = 2 * time.Minute
)

// A plan says what a rig is made of.
type plan struct {
	rabbit, sample bool
	failing        bool          // SimpleMQ's calls fail, and the store's replies are lost
	lease          time.Duration // of a run, if not the default
	rate           float64
	defect         defect
}

// A rig is the servers, the workers, and the producer and consumer around them.
// Only the test's goroutine changes it.
type rig struct {
	t     *testing.T
	ctx   context.Context
	tasks sync.WaitGroup
	dir   string
	dice  *rand.Rand
	start time.Time

	postgres *testenv.PostgresServer
	rabbit   *testenv.RabbitMQServer // or nil
	front    *front
	messages *store.Memory // behind the SimpleMQ server
	database *postgres.Store
	engine   *recipe.Engine // never runs

	lostReplies atomic.Int64 // to the rig's own calls

	ways     []way // those that any message can take
	outboxes map[way]outbox
	lineEnds map[string]chan struct{} // closed once the last job of a line is sent
	mail     mailbox

	setup       setup
	processes   []*process
	drawn       int
	jobs        []job
	reloadBaits []job
	faults      map[string]int
}

func newRig(t *testing.T, p plan) *rig {
	r := &rig{
		t: t, ctx: t.Context(), dir: t.ArtifactDir(), dice: rand.New(rand.NewPCG(*seed, 0)),
		outboxes: map[way]outbox{}, lineEnds: map[string]chan struct{}{}, faults: map[string]int{},
		setup: setup{Lease: cmp.Or(p.lease, lease), Rate: p.rate, Defect: p.defect, Lossy: p.failing, Sample: p.sample},
		mail: mailbox{
			offered: map[string]time.Time{}, sent: map[string]time.Time{}, told: map[string]answers{},
			answers: map[string][]answer{}, dead: map[string]int{}, cancelled: map[string]time.Time{},
		},
	}
	r.startPostgres()
	r.startSimpleMQ(p.failing)
	if p.rabbit {
		r.startRabbit()
	}
	t.Cleanup(r.tasks.Wait)

	for range workers {
		r.spawn()
	}
	for _, p := range r.processes {
		r.awaitStart(p)
	}
	r.start = time.Now()
	t.Logf("seed %d", *seed)
	return r
}

func (r *rig) startPostgres() {
	r.postgres = testenv.Postgres(r.t)
	r.setup.Postgres = r.postgres.Database(r.t)
	r.database = postgres.New(r.setup.Postgres)
	r.t.Cleanup(func() { _ = r.database.Close() })

	records := r.setup.Defect.senderStore(r.database)
	if r.setup.Lossy {
		records = lossy{Store: records, oneIn: 30, onLoss: func() { r.lostReplies.Add(1) }}
	}
	r.engine = recipe.NewEngine(records)
	r.engine.Lease = r.setup.Lease
	r.engine.Add((&worker{setup: r.setup}).booking())
	r.open(byStart, r.startRun)
	r.open(byPostgres, sendOnceTo(r.own(storequeue.New(records, r.database.Queue(storeRequests).Info(), storequeue.Lease))))
	if r.setup.Defect != earlyAck { // the early ack is put only on SimpleMQ
		r.ways = append(r.ways, byPostgres)
	}
}

func (r *rig) startSimpleMQ(failing bool) {
	r.messages = new(store.Memory)
	r.front = &front{
		next:    &simplemq.Server{Store: r.messages, APIKey: apiKey, VisibilityTimeout: lease, Log: slog.New(slog.DiscardHandler)},
		failing: failing, dice: rand.New(rand.NewPCG(*seed, 1)), counts: map[failure]int{},
	}
	server := httptest.NewServer(r.front)
	r.t.Cleanup(server.Close)
	r.setup.SimpleMQ = server.URL

	// The rig reaches the server's queues from behind, where no call fails.
	r.open(bySimpleMQ, sendTo(r.own(storequeue.InMemory(r.messages, requests))))
	r.ways = append(r.ways, bySimpleMQ)
	r.collect(storequeue.InMemory(r.messages, responses), r.noteResponse)
	r.collect(storequeue.InMemory(r.messages, deadLetters), r.noteDeadLetter)
}

func (r *rig) startRabbit() {
	r.rabbit = testenv.RabbitMQ(r.t)
	r.setup.RabbitMQ = r.rabbit.URL
	r.open(byRabbitMQ, sendTo(r.own(rabbitmq.New(r.rabbit.URL, requests))))
	r.ways = append(r.ways, byRabbitMQ)
	r.collect(rabbitmq.New(r.rabbit.URL, responses), r.noteResponse)
}

func (r *rig) own(q subscriber.Queue) subscriber.Queue {
	r.t.Cleanup(func() { _ = q.Close() })
	return q
}

func (r *rig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// await reports whether something came true in time.
func await(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func (r *rig) must(what string, done func() bool) {
	r.t.Helper()
	crashed := func() bool { return slices.ContainsFunc(r.processes, (*process).crashed) }
	if !await(waitLimit, func() bool { return crashed() || done() }) || crashed() {
		r.stopWorkers()
		r.t.Fatalf("gave up waiting for %s", what)
	}
}

// persist repeats a call through an outage.
func (r *rig) persist(what string, call func(context.Context) error) {
	ctx, cancel := context.WithTimeout(r.ctx, 2*waitLimit)
	defer cancel()
	err := call(ctx)
	for err != nil && wake.Sleep(ctx, 200*time.Millisecond) {
		err = call(ctx)
	}
	if err != nil && r.ctx.Err() == nil {
		r.t.Errorf("%s: %v", what, err)
	}
}

// requestsGone reports whether SimpleMQ has no request left, hidden or not.
func (r *rig) requestsGone() bool {
	due, err := r.messages.Backlogs(r.ctx, "message:"+requests)
	r.ok(err)
	return len(due) == 0
}

// finish waits until no work is left, or none has ended for the time of patience, and judges the run.
func (r *rig) finish(patience time.Duration) *verdict {
	for left := math.MaxInt; left > 0; {
		before := left
		progress := func() bool {
			left = r.workLeft()
			return left < before
		}
		if !await(patience, progress) {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	took := time.Since(r.start)
	for _, p := range r.processes {
		r.awaitStart(p) // until then it cannot drain
	}
	r.stopWorkers()
	v := r.judge()
	r.report(v, took)
	return v
}

func (r *rig) workLeft() int {
	left := r.mail.missing(r.jobs)
	for _, j := range r.jobs {
		if j.kind == booking { // it has no response
			left++
		}
	}
	for _, state := range slices.DeleteFunc(recipe.States(), func(s recipe.State) bool { return !s.Ended() }) {
		ended, err := r.engine.Count(r.ctx, recipe.Filter{Recipe: string(booking), State: state}, 0)
		if err != nil { // its connections are from before a crash
			return math.MaxInt
		}
		left -= ended
	}
	if !r.requestsGone() {
		left++
	}
	return left
}

// awaitTicks waits until the schedule has started some runs for a tick after now.
func (r *rig) awaitTicks(runs int) {
	now := time.Now().UTC().Format(time.RFC3339)
	r.must("the schedule to fire", func() bool {
		byTick := map[string][]string{}
		for _, p := range r.processes {
			for _, e := range r.eventsOf(p, began) {
				_, tick, _ := strings.Cut(e.Run, "@")
				if tick <= now || slices.Contains(byTick[tick], e.Run) {
					continue
				}
				byTick[tick] = append(byTick[tick], e.Run)
				if len(byTick[tick]) == runs {
					return true
				}
			}
		}
		return false
	})
}
