package slim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

func (in *invocation) try(ctx context.Context) error {
	headers, err := in.parseHeaders()
	if err != nil {
		return err
	}
	if err := in.load(ctx, nil, "simplemq", "request", "response", "dead_letter", "store", "http", "webhooks", "scheduler"); err != nil {
		return err
	}
	body, err := in.readBody(ctx, 0)
	if err != nil {
		return err
	}
	memory := new(store.Memory)
	in.app.Options = append(slices.Clip(in.app.Options), subscriber.WithStore(memory), subscriber.WithResponseQueue(storequeue.InMemory(memory, "responses")))
	engine := in.newEngine(in.config, memory, in.options(in.config)...)
	defer context.AfterFunc(in.aborting, engine.Abort)()
	m := subscriber.Message{Headers: headers, Body: body}
	if in.flags.recipe != "" {
		return in.tryRecipe(ctx, engine, in.flags.recipe, m)
	}

	// Only the handler that takes the message needs its command to exist.
	var chosen *subscriber.HandlerConfig
	for _, t := range in.config.Work().Takers() {
		if !(subscriber.HandlerConfig{Route: t.Route}).Matcher().Matches(m) {
			continue
		}
		if t.Handler != nil {
			chosen = (*subscriber.HandlerConfig)(t.Handler)
		} else {
			in.flags.recipe = t.Name
		}
		break
	}
	result, err := in.tryHandlers(ctx, memory, engine, chosen, m)
	switch {
	case errors.Is(err, errUnmatched) && in.flags.recipe != "":
		return in.tryRecipe(ctx, engine, in.flags.recipe, m)
	case errors.Is(err, subscriber.ErrNoResponse):
		for run, err := range engine.List(ctx, recipe.Filter{}) { // which a Go program's Subscribe has started
			if err != nil {
				return err
			}
			return in.tryRecipe(ctx, engine, run.Recipe, m)
		}
		in.notef("The handler gave no response.")
		return nil
	case err != nil:
		return err
	}
	return in.printBody(result.Body)
}

var errUnmatched = errors.New("no handler matches the message; give its headers with -H name=value")

// tryHandlers returns the outcome of the first attempt, whether or not the handler responds.
func (in *invocation) tryHandlers(ctx context.Context, memory *store.Memory, engine *recipe.Engine, chosen *subscriber.HandlerConfig, m subscriber.Message) (result subscriber.Message, failure error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	failure = errors.New("the handler did not return")
	capture := func(next subscriber.Handler) subscriber.Handler {
		return subscriber.HandlerFunc(func(ctx context.Context, req *subscriber.Request) (subscriber.Message, error) {
			defer stop()
			req.NoReply, req.Log = false, in.maskedLog()
			result, failure = next.Handle(ctx, req)
			return subscriber.Message{}, subscriber.ErrNoResponse
		})
	}
	requests := storequeue.InMemory(memory, "try")
	defer requests.Close()
	quiet := slog.New(slog.NewTextHandler(in.app.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	s := subscriber.New(requests, append([]subscriber.Option{subscriber.WithMiddleware(capture)}, in.options(in.config, subscriber.WithLogger(quiet))...)...)
	if in.app.Handlers != nil {
		in.app.Handlers(s, engine)
	}
	if chosen != nil {
		chosen.Register(s)
	}
	s.HandleFunc("unmatched", nil, func(context.Context, *subscriber.Request) (subscriber.Message, error) {
		return subscriber.Message{}, errUnmatched
	})
	defer context.AfterFunc(in.aborting, s.Abort)()
	if err := requests.Send(ctx, m); err != nil {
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

func (in *invocation) tryRecipe(ctx context.Context, engine *recipe.Engine, name string, m subscriber.Message) error {
	status, err := engine.Try(ctx, name, m.Body, recipe.WithCorrelationID(cmp.Or(m.Header("correlation-id"), m.Header("x-correlation-id"))))
	return in.printEnd(status, err)
}
