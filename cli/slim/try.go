package slim

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"strings"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/expr"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

// A trial is one message on its way through the try command.
type trial struct {
	in      *invocation
	message subscriber.Message
	signals []recipe.TryOption
	memory  *store.Memory
	options []subscriber.Option
	engine  *recipe.Engine
}

func (in *invocation) try(ctx context.Context) error {
	t, err := in.newTrial(ctx)
	if err != nil {
		return err
	}
	defer context.AfterFunc(in.aborting, t.engine.Abort)()
	if in.flags.recipe != "" {
		return t.runRecipe(ctx, in.flags.recipe, t.message.Body)
	}
	taker := t.match()
	result, err := t.handle(ctx, taker.Handler)
	switch {
	case errors.Is(err, errUnmatched):
		return t.passOn(ctx, taker)
	case errors.Is(err, subscriber.ErrNoResponse):
		for run, err := range t.engine.List(ctx, recipe.Filter{}) { // a Go program's Subscribe may have started a run
			if err != nil {
				return err
			}
			return t.runRecipe(ctx, run.Recipe, t.message.Body)
		}
		in.notef("The handler gave no response.")
		return nil
	case err != nil:
		return err
	}
	return in.printBody(result.Body)
}

func (in *invocation) newTrial(ctx context.Context) (t *trial, err error) {
	t = &trial{in: in, memory: new(store.Memory)}
	t.message.Headers, err = in.parseHeaders()
	if err != nil {
		return nil, err
	}
	for _, signal := range in.flags.signals {
		name, value, _ := strings.Cut(signal, "=")
		if name == "" || value != "" && !json.Valid([]byte(value)) {
			return nil, usagef(`--signal %q is not name=JSON, such as paid='{"amount": 42}' or note='"text"'`, signal)
		}
		t.signals = append(t.signals, recipe.SignalAfter(0, name, []byte(value)))
	}
	if err := in.load(ctx, nil, slices.Concat(serving, backEndKeys, []string{"schedules"})...); err != nil {
		return nil, err
	}
	t.message.Body, err = in.readBody(ctx, 0)
	if err != nil {
		return nil, err
	}
	t.options = append(in.options(in.config), subscriber.WithStore(t.memory), subscriber.WithResponseQueue(t.newQueue("responses")))
	t.engine = in.newEngine(in.config, t.memory, t.options...)
	return t, nil
}

func (t *trial) newQueue(name string) queue.Queue { return storequeue.InMemory(t.memory, name) }

// match returns the first of the config's handlers and recipes that takes the
// message, or the zero value. Without --queue the message is from any queue.
func (t *trial) match() config.Taker {
	from := t.in.flags.queue
	for _, taker := range t.in.config.Work().Takers() {
		otherQueue := from != "" && taker.Route.From != "" && path.Base(from) != path.Base(taker.Route.From)
		if !otherQueue && (subscriber.HandlerConfig{Route: taker.Route}).Matcher().Matches(t.message) {
			return taker
		}
	}
	return config.Taker{}
}

func (t *trial) subject() expr.Subject { return expr.Message(t.message.Headers, t.message.Body) }

var errUnmatched = errors.New("no handler matches the message")

// handle returns the outcome of the first attempt by a Go handler, or else by
// the chosen one, whether or not it responds. The other handlers' commands need not exist.
func (t *trial) handle(ctx context.Context, chosen *config.Handler) (result subscriber.Message, failure error) {
	in := t.in
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	failure = errors.New("the handler did not return")
	capture := func(next subscriber.Handler) subscriber.Handler {
		return subscriber.HandlerFunc(func(ctx context.Context, req *subscriber.Request) (subscriber.Message, error) {
			defer stop()
			req.NoReply = false
			req.Log = in.maskedLog()
			result, failure = next.Handle(ctx, req)
			return subscriber.Message{}, subscriber.ErrNoResponse
		})
	}
	requests := t.newQueue(cmp.Or(in.flags.queue, "try"))
	defer requests.Close()
	quiet := slog.New(slog.NewTextHandler(in.app.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	s := subscriber.New(requests, slices.Concat([]subscriber.Option{subscriber.WithMiddleware(capture)}, t.options, []subscriber.Option{subscriber.WithLogger(quiet)})...)
	if in.app.Handlers != nil {
		in.app.Handlers(s, t.engine)
	}
	if chosen != nil {
		t.register(s, subscriber.HandlerConfig(*chosen))
	}
	s.HandleFunc("unmatched", nil, func(context.Context, *subscriber.Request) (subscriber.Message, error) {
		return subscriber.Message{}, errUnmatched
	})
	defer context.AfterFunc(in.aborting, s.Abort)()
	if err := requests.Send(ctx, t.message); err != nil {
		return result, err
	}
	if err := s.Run(ctx); err != nil {
		return result, err
	}
	if _, ok := errors.AsType[*subscriber.ExitError](failure); ok {
		failure = fmt.Errorf("the handler failed: %w", failure)
	}
	return result, failure
}

// register adds a handler that has been matched already. Its key and signal are only shown.
func (t *trial) register(s *subscriber.Subscriber, h subscriber.HandlerConfig) {
	handler := h.Handler()
	if h.Signal != nil {
		handler = t.showSignal(*h.Signal)
	}
	if h.Key != nil {
		if key, err := h.Key.Text(t.subject()); err != nil {
			handler = failWith(fmt.Errorf("the message is rejected, since it has no key: %w", err))
		} else if key != "" {
			t.in.notef("Its key is %q.", key)
		}
	}
	h.From = ""
	h.Backlog = ""
	h.Key = nil
	s.Handle(h.Name, nil, handler, h.Options()...)
}

func failWith(err error) subscriber.HandlerFunc {
	return func(context.Context, *subscriber.Request) (subscriber.Message, error) {
		return subscriber.Message{}, err
	}
}

func (t *trial) showSignal(signal config.Signal) subscriber.HandlerFunc {
	return func(context.Context, *subscriber.Request) (none subscriber.Message, _ error) {
		run, err := signal.Run.Text(t.subject())
		if err != nil {
			return none, fmt.Errorf("the message is rejected: %w", err)
		}
		if run == "" {
			return none, fmt.Errorf("the message is rejected: %q names no run", signal.Run)
		}
		return subscriber.Message{Body: fmt.Appendf(nil, "would send the signal %s to run %s\n", signal.Name, run)}, nil
	}
}

// passOn gives a message that no handler took to the recipe that matches, or explains that none does.
func (t *trial) passOn(ctx context.Context, taker config.Taker) error {
	switch r := taker.Recipe; {
	case r == nil:
		return fmt.Errorf("%w; %s", errUnmatched, t.whyUnmatched())
	case r.Input == nil:
		return t.runRecipe(ctx, r.Name, t.message.Body)
	}
	input, err := taker.Recipe.Input.JSON(t.subject())
	if err != nil {
		return fmt.Errorf("the message is rejected: %w", err)
	}
	return t.runRecipe(ctx, taker.Name, input)
}

func (t *trial) runRecipe(ctx context.Context, name string, input []byte) error {
	correlation := recipe.WithCorrelationID(cmp.Or(t.message.Header("correlation-id"), t.message.Header("x-correlation-id")))
	status, err := t.engine.Try(ctx, name, input, append([]recipe.TryOption{correlation}, t.signals...)...)
	return t.in.printEnd(status, err)
}
