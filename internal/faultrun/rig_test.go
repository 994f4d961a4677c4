//go:build unix

package faultrun

import (
	"context"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"sync"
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
	rabbit, failingQueue, sample bool
	rate                         float64
	defect                       defect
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

	toSimpleMQ, toRabbit outbox
	mail                 mailbox

	setup     worker
	processes []*process
	drawn     int
	jobs      []job
	faults    map[string]int
}

func newRig(t *testing.T, p plan) *rig {
	r := &rig{t: t, ctx: t.Context(), dir: t.ArtifactDir(), dice: rand.New(rand.NewPCG(*seed, 0)), messages: new(store.Memory), faults: map[string]int{}}
	r.mail.answers, r.mail.sent = map[string][]answer{}, map[string]time.Time{}
	r.mail.dead, r.mail.cancelled = map[string]int{}, map[string]time.Time{}
	r.postgres = testenv.Postgres(t)
	r.setup = worker{Postgres: r.postgres.Database(t), Rate: p.rate, Defect: p.defect, Sample: p.sample}
	r.database = postgres.New(r.setup.Postgres)
	r.engine = recipe.NewEngine(r.database)
	r.engine.Lease = lease
	t.Cleanup(func() { _ = r.database.Close() })

	r.front = &front{
		next:    &simplemq.Server{Store: r.messages, APIKey: apiKey, VisibilityTimeout: lease, Log: slog.New(slog.DiscardHandler)},
		failing: p.failingQueue, dice: rand.New(rand.NewPCG(*seed, 1)), counts: map[failure]int{},
	}
	server := httptest.NewServer(r.front)
	t.Cleanup(server.Close)
	r.setup.SimpleMQ = server.URL

	if p.rabbit {
		r.rabbit = testenv.RabbitMQ(t)
		r.setup.RabbitMQ = r.rabbit.URL
		r.toRabbit = newOutbox(r.own(rabbitmq.New(r.rabbit.URL, requests)))
		r.collect(rabbitmq.New(r.rabbit.URL, responses), r.noteResponse)
	}
	// The rig reaches the server's queues from behind, where no call fails.
	r.toSimpleMQ = newOutbox(r.own(storequeue.InMemory(r.messages, requests)))
	r.collect(storequeue.InMemory(r.messages, responses), r.noteResponse)
	r.collect(storequeue.InMemory(r.messages, deadLetters), r.noteDeadLetter)
	t.Cleanup(r.tasks.Wait)

	for range workers {
		r.spawn()
	}
	for _, p := range r.processes {
		r.must(p.name+" to start", func() bool { return len(p.logTail()) > 0 })
	}
	r.start = time.Now()
	t.Logf("seed %d", *seed)
	return r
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
		if !await(patience, func() bool { left = r.workLeft(); return left < before }) {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	took := time.Since(r.start)
	r.stopWorkers()
	v := r.judge()
	r.report(v, took)
	return v
}

func (r *rig) workLeft() int {
	counts, err := r.engine.Counts(r.ctx)
	if err != nil { // its connections are from before a crash
		return math.MaxInt
	}
	left := r.mail.missing(r.jobs)
	if counts[recipe.Running]+counts[recipe.Waiting] > 0 {
		left++
	}
	if !r.requestsGone() {
		left++
	}
	return left
}
