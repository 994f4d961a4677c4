package slim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/ops"
	"github.com/subscriber/subscriber/recipe"
)

// Where a pushed request queue and the scheduler's tasks arrive.
const (
	pushPath = "/push"
	wakePath = "/wake"
)

// A daemon is the running parts of a config. Either of subscriber and engine may be nil.
type daemon struct {
	*backEnds
	subscriber *subscriber.Subscriber
	engine     *recipe.Engine
	stopping   context.Context
	pushes     sync.RWMutex // held for reading by each push that works on runs
}

func (in *invocation) daemon(ctx context.Context) error {
	if err := in.load(ctx, in.checkDaemon); err != nil {
		return err
	}
	b, err := in.open()
	if err != nil {
		return err
	}
	t, err := in.startTelemetry(ctx, in.config.HTTP.Listen != "")
	if err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	d := &daemon{backEnds: b, stopping: ctx}
	if err := in.assemble(ctx, d, in.options(in.config, slices.Concat(b.options, t.options)...)); err != nil {
		return err
	}
	if address := in.config.HTTP.Listen; address != "" {
		server, err := in.listen(address, d.handler(in.config.HTTP.Token, t.metrics))
		if err != nil {
			return fmt.Errorf("http.listen: %w", err)
		}
		// It answers during the drain, and closes after the queues, which end their open pushes.
		in.closers = slices.Insert(in.closers, min(1, len(in.closers)), io.Closer(server))
	}

	if d.subscriber != nil {
		defer context.AfterFunc(in.aborting, d.subscriber.Abort)()
		g.Go(func() error { return d.subscriber.Run(ctx) })
	}
	if d.engine != nil {
		defer context.AfterFunc(in.aborting, d.engine.Abort)()
		g.Go(func() error { return d.runEngine(ctx) })
	}
	return g.Wait()
}

func (in *invocation) assemble(ctx context.Context, d *daemon, opts []subscriber.Option) error {
	c, log := in.config, in.maskedLog()
	switch {
	case d.storeErr != nil && in.hasRecipes(c):
		return d.storeErr
	case d.storeErr != nil:
		log.Warn("messages that cannot be handled will stay on the queue", "error", d.storeErr)
	case d.storeFile != "":
		log.Info("using the embedded store", "path", d.storeFile)
		if _, err := d.store.Get(ctx); err != nil {
			log.Warn("the store cannot be opened", "error", err)
		}
	}
	engine := in.engineOn(c, d.backEnds, opts)
	if in.hasRecipes(c) {
		// No message is taken before the steps are known to be able to run.
		if d.engine = engine; d.alarm != nil || in.receives(c) {
			if err := engine.Check(ctx); err != nil {
				return err
			}
		}
	}
	if !in.receives(c) {
		return nil
	}
	d.subscriber = subscriber.New(d.requests[0], opts...)
	if in.app.Handlers != nil {
		in.app.Handlers(d.subscriber, engine)
	}
	for _, t := range c.Work().Takers() {
		if t.Handler != nil {
			subscriber.HandlerConfig(*t.Handler).Register(d.subscriber)
			continue
		}
		h := subscriber.HandlerConfig{Route: t.Route}
		if h.Response {
			engine.Subscribe(d.subscriber, t.Name, h.Matcher(), subscriber.Respond())
		} else {
			engine.Subscribe(d.subscriber, t.Name, h.Matcher())
		}
	}
	return nil
}

func (in *invocation) engineOn(c *loaded, b *backEnds, opts []subscriber.Option) *recipe.Engine {
	e := in.newEngine(c, b.store, opts...)
	e.Alarm = b.alarm
	return e
}

// runEngine works on runs all the time, or with a scheduler only while a push is open.
func (d *daemon) runEngine(ctx context.Context) error {
	if d.alarm == nil {
		return d.engine.Run(ctx)
	}
	<-ctx.Done()
	d.pushes.Lock()
	defer d.pushes.Unlock()
	return nil
}

func (d *daemon) work(ctx context.Context) error {
	d.pushes.RLock()
	defer d.pushes.RUnlock()
	if d.stopping.Err() != nil {
		return errors.New("this instance is draining")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.stopping, cancel)()
	return d.engine.Work(ctx)
}

func (d *daemon) handler(token string, metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", ops.Handler(ops.Config{Subscriber: d.subscriber, Engine: d.engine, DeadLetters: d.letters(), Metrics: metrics, Token: token}))
	starts := cmp.Or(d.engine, recipe.NewEngine(d.store)).Handler(token)
	mux.Handle("/v2/", starts)
	mux.Handle("/_status", starts)
	if queue, ok := d.letters().Requests.(http.Handler); ok && d.subscriber != nil {
		mux.Handle(pushPath, queue)
	}
	if d.alarm != nil && d.engine != nil {
		mux.Handle(wakePath, d.alarm.Handler(d.work))
	}
	return mux
}
