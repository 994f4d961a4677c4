//go:build unix

package faultrun

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/rabbitmq"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/simplemq"
	"github.com/subscriber/subscriber/store"
)

const (
	workerVariable = "FAULTRUN_WORKER"
	apiKey         = "fault-run"

	requests, responses, deadLetters = "requests", "responses", "dead-letters"

	// lease is that of a run, and SimpleMQ's visibility timeout.
	lease = 2 * time.Second
	// No handler or step takes this long, even across a pause.
	timeout = 5 * time.Minute

	payQueue, payStep = "payments", "pay"
	payConcurrency    = 4
	payRate           = 100
)

// Faults use up attempts, and must not change a job's fate.
var persistent = subscriber.Retry{MaxAttempts: 1000, Backoff: 50 * time.Millisecond, MaxBackoff: 500 * time.Millisecond}

var errPlanned = errors.New("a planned failure")

// A worker is a program such as a user would write, on the public API alone.
type worker struct {
	SimpleMQ, RabbitMQ, Postgres string // URLs
	Journal                      string
	Rate                         float64
	Defect                       defect
	Sample                       bool

	journal *journal
}

func work(setup string) error {
	var w worker
	if err := json.Unmarshal([]byte(setup), &w); err != nil {
		return err
	}
	file, err := os.OpenFile(w.Journal, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	w.journal = &journal{file: file}
	go func() { // a test that times out runs no cleanup
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	return w.run(ctx)
}

func (w *worker) run(ctx context.Context) error {
	database := postgres.New(w.Postgres)
	defer database.Close()
	var records store.Store = witness{w.Defect.store(database), w.journal}
	var clients []*simplemq.Queue
	queue := func(name string) subscriber.Queue {
		q := simplemq.New(name, apiKey, simplemq.WithURL(w.SimpleMQ))
		clients = append(clients, q)
		return q
	}
	options := func(responses subscriber.Queue) []subscriber.Option {
		return []subscriber.Option{
			subscriber.WithStore(records), subscriber.WithResponseQueue(responses), subscriber.WithDeadLetterQueue(queue(deadLetters)),
			subscriber.WithLogger(slog.New(slog.NewTextHandler(os.Stderr, nil))),
		}
	}

	engine := recipe.NewEngine(records, options(queue(responses))...)
	engine.Lease = lease
	engine.Queue(payQueue, recipe.Limit{Concurrency: payConcurrency, Rate: subscriber.Rate(w.Rate)})
	engine.Add(w.order())

	group, ctx := errgroup.WithContext(ctx)
	subscribe := func(requests, responses subscriber.Queue) {
		s := subscriber.New(w.Defect.queue(requests), options(responses)...)
		handle := func(f fate, more ...subscriber.HandlerOption) {
			more = append(more, subscriber.Respond(), subscriber.MaxConcurrency(32), subscriber.Timeout(timeout))
			s.Handle(string(f), subscriber.Match{"route": string(f)}, subscriber.JSON(w.handle), more...)
		}
		handle(succeeds)
		handle(rejected)
		handle(flaky, subscriber.Retries(persistent))
		handle(exhausted, subscriber.Retries(subscriber.Retry{MaxAttempts: 3, Backoff: persistent.Backoff}))
		engine.Subscribe(s, "order", subscriber.Match{"route": "run"}, subscriber.Respond())
		group.Go(func() error { return s.Run(ctx) })
	}
	subscribe(queue(requests), queue(responses))
	if w.RabbitMQ != "" {
		in, out := rabbitmq.New(w.RabbitMQ, requests), rabbitmq.New(w.RabbitMQ, responses, rabbitmq.Responses())
		defer in.Close()
		defer out.Close()
		subscribe(in, out)
	}
	group.Go(func() error { return engine.Run(ctx) })
	if w.Sample {
		go w.sample(ctx, clients)
	}
	return group.Wait()
}

// A reply is the body of a response: a handler's, or a run's final message.
type reply struct {
	Key  string  `json:"key"`
	Data []entry `json:"data,omitempty"`
}

func (w *worker) handle(ctx context.Context, req *subscriber.Request, j job) (reply, error) {
	defer w.attempt(event{Key: j.Key, Attempt: req.Attempt})()
	return reply{Key: j.Key}, j.do(ctx, req.Attempt)
}

// attempt notes a beginning, and returns the function that notes its end.
func (w *worker) attempt(e event) (end func()) {
	e.Kind = began
	w.journal.note(e)
	e.Kind, e.Saw = ended, nil
	return func() { w.journal.note(e) }
}

func (j job) do(ctx context.Context, attempt int) error {
	if j.Gate != "" { // it ignores ctx, so that a worker that has lost its lease has a result to write
		await(timeout, func() bool { _, err := os.Stat(j.Gate); return err != nil })
		return nil
	}
	select {
	case <-time.After(j.Work):
	case <-ctx.Done():
		return ctx.Err()
	}
	switch {
	case j.Fate == rejected:
		return subscriber.Reject(errPlanned)
	case j.Fate == exhausted, j.Fate == flaky && attempt == 1:
		return errPlanned
	}
	return nil
}

// The steps of the two recipes. A job's work and fate come at payStep and packStep.
const (
	fanStep, resumeStep, closeStep, packStep = "items", "resume", "close", "pack"
	joinEntry                                = "sub-sequence.item.processed"
)

var (
	orderSteps = []string{"open", fanStep, resumeStep, payStep, closeStep}
	itemSteps  = []string{"pick", packStep}
)

func (w *worker) order() *recipe.Recipe {
	var item *recipe.Recipe
	steps := func(names []string) (specs []*recipe.StepSpec) {
		for _, name := range names {
			spec := recipe.Step(name, w.step)
			switch name {
			case fanStep:
				spec = recipe.Each(name, item, func(ctx context.Context, run *recipe.Run[job]) ([]job, error) {
					return run.Input.Items, w.step(ctx, run)
				})
			case payStep:
				spec.On(payQueue)
			}
			specs = append(specs, spec.Retry(persistent).Timeout(timeout))
		}
		return specs
	}
	item = recipe.New("item", steps(itemSteps)...)
	return recipe.New("order", steps(orderSteps)...)
}

// step signs the run's data with its attempt, which shows later which attempt was checkpointed.
func (w *worker) step(ctx context.Context, run *recipe.Run[job]) error {
	saw := make([]entry, len(run.Data()))
	for i, data := range run.Data() {
		if err := json.Unmarshal(data, &saw[i]); err != nil {
			return subscriber.Reject(err)
		}
	}
	defer w.attempt(event{Key: run.Input.Key, Run: run.ID, Step: run.Step, Attempt: run.Attempt, Saw: saw})()
	run.Append(entry{run.Step, run.Attempt})
	if run.Step == payStep || run.Step == packStep {
		return run.Input.do(ctx, run.Attempt)
	}
	return nil
}
