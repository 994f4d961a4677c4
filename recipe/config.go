package recipe

import (
	"cmp"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/config"
)

// Configure declares a config's queues and adds its recipes and triggers. Since
// each of their steps is a process, Workers is then 64 unless it is set.
func (e *Engine) Configure(c *subscriber.Config) {
	for name, limit := range c.Queues {
		e.Queue(name, Limit{Concurrency: limit.Concurrency, Rate: subscriber.Rate(limit.Rate)})
	}
	for _, rc := range c.Recipes {
		steps := make([]*StepSpec, len(rc.Steps))
		for i, sc := range rc.Steps {
			steps[i] = commandOf(sc.Task)
		}
		r := New(rc.Name, steps...)
		if rc.Schema != nil {
			r.Schema(rc.Schema)
		}
		if rc.Unrecoverable != nil {
			handler := *rc.Unrecoverable
			handler.Name = cmp.Or(handler.Name, "unrecoverable")
			r.OnUnrecoverable(commandOf(handler))
		}
		e.Add(r)
	}
	for _, sc := range c.Triggers {
		e.Add(Trigger(commandOf(sc)))
	}
	if e.Workers = cmp.Or(c.Workers, e.Workers); len(c.Recipes) > 0 {
		e.Workers = cmp.Or(e.Workers, 64)
	}
}

func commandOf(c config.Task) *StepSpec {
	s := Command(c.Name, subscriber.HandlerConfig{Action: c.Action}.Handler()).On(c.Queue).Timeout(c.Timeout)
	if c.Retry != nil {
		s.Retry(subscriber.Retry(*c.Retry))
	}
	return s
}
