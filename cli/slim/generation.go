package slim

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/recipe"
)

// A generation is what the daemon makes of one reading of its config.
type generation struct {
	config     *loaded
	subscriber *subscriber.Subscriber // nil if nothing takes messages; the same in later generations
	engine     *recipe.Engine         // it runs only if hasRecipes
	hasRecipes bool
	routes     http.Handler

	running context.Context // ends when the daemon stops, or the next generation has started
	retire  context.CancelFunc
}

// newGeneration checks that the config's work can run. If the previous
// generation has a subscriber, it takes the new handlers as the last step, which cannot be undone.
func (d *daemon) newGeneration(ctx context.Context, c *loaded, previous *generation) (*generation, error) {
	in, b := d.in, d.backEnds
	g := &generation{config: c, engine: in.engineOn(c, b, d.telemetry.options...), hasRecipes: in.hasRecipes(c)}
	if err := d.checkEngine(ctx, g, previous != nil); err != nil {
		return nil, err
	}
	hooks, err := d.webhooks(c)
	if err != nil {
		return nil, err
	}
	register := func(s *subscriber.Subscriber) {
		if in.app.Handlers != nil {
			in.app.Handlers(s, g.engine)
		}
		g.engine.Register(s, b.withQueueNames(c))
	}
	switch receiving := previous != nil && previous.subscriber != nil; {
	case receiving && !in.receives(c):
		return nil, errors.New("removing the last handler needs a restart")
	case receiving:
		g.subscriber = previous.subscriber
		if err := g.subscriber.Reload(ctx, register, subscriber.WithSecrets(c.secrets...)); err != nil {
			return nil, err
		}
	case in.receives(c):
		if previous != nil { // on a reload, check first: a fault that Run found would end the daemon
			if err := checkHandlers(ctx, c); err != nil {
				return nil, err
			}
		}
		g.subscriber = d.newSubscriber(c)
		register(g.subscriber)
	}
	g.routes = d.routes(g, hooks)
	g.running, g.retire = context.WithCancel(d.stopping)
	for _, warning := range c.Work().Warnings() {
		c.masker.Logger(in.log).Warn(warning)
	}
	return g, nil
}

// checkEngine makes sure that the steps can run before a message is taken, or an older engine retired.
func (d *daemon) checkEngine(ctx context.Context, g *generation, reloading bool) error {
	b := d.backEnds
	signals := slices.ContainsFunc(g.config.Handlers, func(h subscriber.HandlerConfig) bool { return h.Signal != nil })
	if b.storeErr != nil && (g.hasRecipes || signals) {
		return b.storeErr
	}
	if g.hasRecipes && (reloading || b.alarm != nil || d.in.receives(g.config)) { // otherwise Run makes the same check before any work is taken
		return g.engine.Check(ctx)
	}
	return nil
}

func checkHandlers(ctx context.Context, c *loaded) error {
	for _, h := range c.Handlers {
		if checker, ok := h.Handler().(subscriber.Checker); ok && h.Signal == nil {
			if err := checker.Check(ctx); err != nil {
				return fmt.Errorf("handler %q: %w", h.Name, err)
			}
		}
	}
	return nil
}

func (d *daemon) newSubscriber(c *loaded) *subscriber.Subscriber {
	requests := d.backEnds.requests
	opts := d.options(c)
	for _, q := range requests[1:] {
		opts = append(opts, subscriber.WithRequestQueue(q))
	}
	return subscriber.New(requests[0], opts...)
}

// withQueueNames returns a copy of the config in which each "from" is the name that its
// queue reports. For a cloud queue that can be the full resource name.
func (b *backEnds) withQueueNames(c *loaded) *subscriber.Config {
	rename := func(from *string) {
		if i, err := c.request(*from); err == nil && *from != "" {
			*from = b.requests[i].Info().Name
		}
	}
	renamed := *c.Config
	renamed.Handlers = slices.Clone(c.Handlers)
	for i := range renamed.Handlers {
		rename(&renamed.Handlers[i].From)
	}
	renamed.Recipes = slices.Clone(c.Recipes)
	for i := range renamed.Recipes {
		rename(&renamed.Recipes[i].From)
	}
	return &renamed
}

// start runs g's engine, and its subscriber unless the previous generation has started that.
func (d *daemon) start(g, previous *generation) {
	if g.subscriber != nil && (previous == nil || previous.subscriber == nil) {
		d.workers.Go(func() error {
			defer context.AfterFunc(d.in.aborting, g.subscriber.Abort)()
			return g.subscriber.Run(d.stopping)
		})
	}
	if !g.hasRecipes {
		return
	}
	d.workers.Go(func() error {
		if d.backEnds.alarm != nil {
			d.arm(g)
			return nil
		}
		defer context.AfterFunc(d.in.aborting, g.engine.Abort)()
		return g.engine.Run(g.running)
	})
}

// arm has the scheduler call at the next tick. Without that no schedule would ever fire, so it keeps trying.
func (d *daemon) arm(g *generation) {
	for {
		err := g.engine.Arm(g.running)
		if err == nil || g.running.Err() != nil {
			return
		}
		g.config.masker.Logger(d.in.log).Warn("cannot set the scheduler; trying again", "error", err)
		wake.Sleep(g.running, 5*time.Second)
	}
}
