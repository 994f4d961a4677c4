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
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/rabbitmq"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/simplemq"
)

const (
	workerVariable = "FAULTRUN_WORKER"
	apiKey         = "fault-run"

	requests, responses, deadLetters = "requests", "responses", "dead-letters"
	// The PostgreSQL queue has a name of its own, since a backlog belongs to a queue's name.
	storeRequests = "stored-requests"

	// lease is SimpleMQ's visibility timeout, and by default that of a run.
	lease = 2 * time.Second
	// No handler or step takes this long, even across a pause.
	timeout = 5 * time.Minute

	payQueue       = "payments"
	payConcurrency = 4
	payRate        = 100
)

// Faults use up attempts, and must not change a job's fate.
var persistent = subscriber.Retry{MaxAttempts: 1000, Backoff: 50 * time.Millisecond, MaxBackoff: 500 * time.Millisecond}

// A setup is what a worker is started with.
type setup struct {
	SimpleMQ, RabbitMQ, Postgres string // URLs
	Journal                      string
	Lease                        time.Duration
	Rate                         float64
	Defect                       defect
	Lossy, Sample                bool
}

// A worker is a program such as a user would write. SIGHUP reloads its handlers and its engine.
type worker struct {
	setup   setup
	journal *journal
	store   *witness

	responses, deadLetters *simplemq.Queue
	subscribers            map[way]*subscriber.Subscriber
}

func work(encoded string) error {
	var w worker
	if err := json.Unmarshal([]byte(encoded), &w.setup); err != nil {
		return err
	}
	file, err := os.OpenFile(w.setup.Journal, os.O_WRONLY|os.O_APPEND, 0)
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
	database := postgres.New(w.setup.Postgres)
	defer database.Close()
	records := w.setup.Defect.store(database)
	if w.setup.Lossy {
		records = lossy{Store: records, oneIn: 200, onLoss: func() { w.journal.note(event{Kind: lost}) }}
	}
	w.store = newWitness(records, w.journal)

	queue := func(name string) *simplemq.Queue {
		return simplemq.New(name, apiKey, simplemq.WithURL(w.setup.SimpleMQ))
	}
	w.responses = queue(responses)
	w.deadLetters = queue(deadLetters)
	overHTTP := queue(requests)
	// This is database.Queue, with the witness in between. Its lease cannot be shortened:
	// keys keep their order only if a receiver loses its turn before it loses its messages.
	inStore := storequeue.New(w.store, database.Queue(storeRequests).Info(), storequeue.Lease)
	defer inStore.Close()
	w.subscribers = map[way]*subscriber.Subscriber{
		bySimpleMQ: subscriber.New(w.setup.Defect.queue(overHTTP), w.options(w.responses)...),
		byPostgres: subscriber.New(inStore, w.options(w.responses)...),
	}
	if w.setup.RabbitMQ != "" {
		in := rabbitmq.New(w.setup.RabbitMQ, requests)
		defer in.Close()
		out := rabbitmq.New(w.setup.RabbitMQ, responses, rabbitmq.Responses())
		defer out.Close()
		w.subscribers[byRabbitMQ] = subscriber.New(in, w.options(out)...)
	}
	if w.setup.Sample {
		go w.sample(ctx, overHTTP, w.responses, w.deadLetters)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return w.serve(ctx, group) })
	return group.Wait()
}

func (w *worker) options(responses subscriber.Queue) []subscriber.Option {
	return []subscriber.Option{
		subscriber.WithStore(w.store), subscriber.WithResponseQueue(responses), subscriber.WithDeadLetterQueue(w.deadLetters),
		subscriber.WithLogger(slog.New(slog.NewTextHandler(os.Stderr, nil))),
	}
}

// serve starts the subscribers and an engine in the group, and reloads them on each SIGHUP.
func (w *worker) serve(ctx context.Context, group *errgroup.Group) error {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	current := w.newGeneration(0)
	current.start(ctx, group)
	for via, s := range w.subscribers {
		current.register(s, via)
		group.Go(func() error { return s.Run(ctx) })
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-hangUps:
		}
		next := w.newGeneration(current.number + 1)
		next.start(ctx, group)
		if err := next.replace(ctx, current); err != nil {
			return err
		}
		current = next
		w.journal.note(event{Kind: reloaded, Generation: current.number})
	}
}

// A generation is the handlers and the engine between two reloads.
type generation struct {
	worker *worker
	number int
	engine *recipe.Engine
	drain  context.CancelFunc
}

func (w *worker) newGeneration(number int) *generation {
	g := &generation{worker: w, number: number, engine: recipe.NewEngine(w.store, w.options(w.responses)...)}
	g.engine.Lease = w.setup.Lease
	g.engine.Queue(payQueue, recipe.Limit{Concurrency: payConcurrency, Rate: subscriber.Rate(w.setup.Rate)})
	g.engine.Add(w.order(), w.booking(), recipe.New(tickRecipe, w.steps(tickSteps...)...))
	g.engine.Schedule(recipe.Schedule{Name: w.setup.Defect.scheduleName(), Cron: "@every 1s", Recipe: tickRecipe})
	return g
}

func (g *generation) start(ctx context.Context, group *errgroup.Group) {
	ctx, g.drain = context.WithCancel(ctx)
	group.Go(func() error {
		if err := g.engine.Run(ctx); !errors.Is(err, context.Canceled) { // a reload may come before it has started
			return err
		}
		return nil
	})
}

func (g *generation) replace(ctx context.Context, old *generation) error {
	defer old.drain()
	if g.worker.setup.Defect == badReload {
		old.engine.Abort()
		return nil
	}
	for via, s := range g.worker.subscribers {
		if err := s.Reload(ctx, func(next *subscriber.Subscriber) { g.register(next, via) }); err != nil {
			return err
		}
	}
	return nil
}

func (g *generation) register(s *subscriber.Subscriber, via way) {
	handle := func(route string, more ...subscriber.HandlerOption) {
		more = append(more, subscriber.Respond(), subscriber.MaxConcurrency(32), subscriber.Timeout(timeout))
		s.Handle(route, subscriber.Match{"route": route}, subscriber.JSON(g.handle), more...)
	}
	handle(string(succeeds))
	handle(string(rejected))
	handle(string(flaky), subscriber.Retries(persistent))
	handle(string(exhausted), subscriber.Retries(subscriber.Retry{MaxAttempts: 3, Backoff: persistent.Backoff}))
	g.engine.Subscribe(s, string(order), subscriber.Match{"route": string(order)}, subscriber.Respond())
	if via == byPostgres {
		line := func(m subscriber.Message) (string, error) { return m.Header("line"), nil }
		handle(keyedRoute, subscriber.Key(line), subscriber.Retries(persistent))
		g.engine.Subscribe(s, string(booking), subscriber.Match{"route": string(booking)})
	}
}

// A reply is the body of a response: a handler's, or a run's final message.
type reply struct {
	Key  string  `json:"key"`
	Data []entry `json:"data,omitempty"`
}

func (g *generation) handle(ctx context.Context, req *subscriber.Request, j job) (reply, error) {
	call := event{Key: j.Key, Call: newCallID(), Generation: g.number}
	return reply{Key: j.Key}, g.worker.call(ctx, call, j, req.Attempt)
}
