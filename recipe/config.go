package recipe

import (
	"cmp"
	"context"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/expr"
)

// Configure declares a config's queues, and adds its recipes, triggers and
// schedules. Since a step may be a process, Workers is then 64 unless it is set.
func (e *Engine) Configure(c *subscriber.Config) {
	for name, limit := range c.Queues {
		e.Queue(name, Limit{Concurrency: limit.Concurrency, Rate: subscriber.Rate(limit.Rate)})
	}
	for _, r := range c.Recipes {
		e.Add(configuredRecipe(r))
	}
	for _, t := range c.Triggers {
		e.Add(Trigger(configuredTask(t, "")))
	}
	for _, s := range c.Schedules {
		schedule := Schedule{Name: s.Name, Cron: s.Cron, TimeZone: s.TimeZone, Recipe: s.Recipe}
		if s.Input != nil {
			schedule.Input = s.Input
		}
		e.Schedule(schedule)
	}
	e.Workers = cmp.Or(c.Workers, e.Workers)
	if len(c.Recipes) > 0 {
		e.Workers = cmp.Or(e.Workers, 64)
	}
}

// Register adds to s all that takes messages in a config, in the order of
// matching: its handlers, those that send signals too, and the recipes that have a match.
func (e *Engine) Register(s *subscriber.Subscriber, c *subscriber.Config) {
	for _, t := range c.Work().Takers() {
		switch {
		case t.Recipe != nil:
			e.subscribeConfigured(s, *t.Recipe)
		case t.Handler.Signal != nil:
			h := subscriber.HandlerConfig(*t.Handler)
			runOf := func(_ context.Context, m subscriber.Message) (string, error) {
				return h.Signal.Run.Text(expr.Message(m.Headers, m.Body))
			}
			s.Handle(h.Name, h.Matcher(), e.SignalHandler(h.Signal.Name, runOf), h.Options()...)
		default:
			subscriber.HandlerConfig(*t.Handler).Register(s)
		}
	}
}

func (e *Engine) subscribeConfigured(s *subscriber.Subscriber, r config.Recipe) {
	route := subscriber.HandlerConfig{Route: r.Route}
	if r.Input == nil {
		e.Subscribe(s, r.Name, route.Matcher(), route.Options()...)
		return
	}
	input := func(_ context.Context, m subscriber.Message) ([]byte, error) {
		return r.Input.JSON(expr.Message(m.Headers, m.Body))
	}
	e.subscribeWith(s, r.Name, route.Matcher(), input, route.Options()...)
}

func configuredRecipe(c config.Recipe) *Recipe {
	steps := make([]*StepSpec, len(c.Steps))
	for i, s := range c.Steps {
		steps[i] = configuredStep(s)
	}
	r := New(c.Name, steps...).Deadline(c.Deadline).Removed(c.Removed...)
	if c.Schema != nil {
		r.Schema(c.Schema)
	}
	if c.Unrecoverable != nil {
		r.OnUnrecoverable(configuredTask(*c.Unrecoverable, "unrecoverable"))
	}
	if c.Key != nil {
		r.key = func(_ context.Context, message []byte) (string, error) { return c.Key.Text(expr.Document(message)) }
	}
	if c.Priority != nil {
		r.priority = func(_ context.Context, message []byte) (int, bool, error) {
			return c.Priority.Int(expr.Document(message), 0, config.MaxPriority)
		}
	}
	return r
}

func configuredStep(c config.Step) (s *StepSpec) {
	switch {
	case c.Await != nil:
		s = awaitStep(c.Name, c.Await.Timeout, c.Await.Optional)
	case c.Sleep != 0:
		s = Sleep(c.Name, c.Sleep)
	case c.SleepUntil != nil:
		s = sleepUntilMessage(c.Name, func(_ context.Context, message []byte) (time.Time, error) {
			return c.SleepUntil.Time(expr.Document(message))
		})
	default:
		s = configuredTask(c.Task, "")
	}
	if c.When != nil {
		s.whenMessage(func(_ context.Context, message []byte) (bool, error) { return c.When.Holds(expr.Document(message)) })
	}
	if c.Undo != nil {
		s.Undo(configuredTask(*c.Undo, c.Name))
	}
	if c.Pivot {
		s.Pivot()
	}
	if c.OnChildFailure != "" {
		s.OnChildFailure(ChildPolicy(c.OnChildFailure))
	}
	return s
}

func configuredTask(c config.Task, defaultName string) *StepSpec {
	s := Command(cmp.Or(c.Name, defaultName), subscriber.HandlerConfig{Action: c.Action}.Handler()).Timeout(c.Timeout)
	if c.Queue != "" {
		s.On(c.Queue)
	}
	if c.Retry != nil {
		s.Retry(subscriber.Retry(*c.Retry))
	}
	return s
}
