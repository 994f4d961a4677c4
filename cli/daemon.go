package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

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
	if err := in.assemble(ctx, d, in.options(slices.Concat(b.options, t.options)...)); err != nil {
		return err
	}
	if address := in.config.HTTP.Listen; address != "" {
		server, err := in.listenAndServe(address, d.handler(in.config.HTTP.Token, t.metrics))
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
	c, log := in.config, in.masker.Logger(in.log)
	switch {
	case d.storeErr != nil && in.hasRecipes():
		return d.storeErr
	case d.storeErr != nil:
		log.Warn("messages that cannot be handled will stay on the queue", "error", d.storeErr)
	case cmp.Or(c.Store.Type, "sqlite") == "sqlite":
		path, _ := in.storePath()
		log.Info("using the embedded store", "path", path)
	}
	engine := in.engineOn(d.backEnds, opts)
	if in.hasRecipes() {
		// No message is taken before the steps are known to be able to run.
		if d.engine = engine; d.alarm != nil || in.receives() {
			if err := engine.Check(ctx); err != nil {
				return err
			}
		}
	}
	if !in.receives() {
		return nil
	}
	d.subscriber = subscriber.New(d.requests, opts...)
	if in.Handlers != nil {
		in.Handlers(d.subscriber, engine)
	}
	in.eachRoute(func(h subscriber.HandlerConfig) { h.Register(d.subscriber) }, func(r subscriber.RecipeConfig) {
		if r.Response {
			engine.Subscribe(d.subscriber, r.Name, r.Match, subscriber.Respond())
		} else {
			engine.Subscribe(d.subscriber, r.Name, r.Match)
		}
	})
	return nil
}

// eachRoute visits what takes messages, in the order of matching: the handlers,
// with the recipes before the first that would take everything.
func (in *invocation) eachRoute(handler func(subscriber.HandlerConfig), recipe func(subscriber.RecipeConfig)) {
	handlers := in.config.Handlers
	for ; len(handlers) > 0 && len(handlers[0].Match) > 0; handlers = handlers[1:] {
		handler(handlers[0])
	}
	for _, r := range in.config.Recipes {
		if r.Match != nil {
			recipe(r)
		}
	}
	for _, h := range handlers {
		handler(h)
	}
}

func (in *invocation) engineOn(b *backEnds, opts []subscriber.Option) *recipe.Engine {
	e := in.newEngine(b.store, opts...)
	if b.alarm != nil {
		e.Alarm = b.alarm
	}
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
	if queue, ok := d.requests.(http.Handler); ok && d.subscriber != nil {
		mux.Handle(pushPath, queue)
	}
	if d.alarm != nil && d.engine != nil {
		mux.Handle(wakePath, d.alarm.Handler(d.work))
	}
	return mux
}

// A server stops gracefully when it is closed.
type server struct {
	http   *http.Server
	served chan error
}

func (in *invocation) listenAndServe(address string, h http.Handler) (*server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	in.log.Info("listening", "address", listener.Addr().String())
	s := &server{served: make(chan error, 1), http: &http.Server{
		Handler: h, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(in.log.Handler(), slog.LevelWarn),
	}}
	go func() { s.served <- s.http.Serve(listener) }()
	return s, nil
}

func (s *server) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
	if err := <-s.served; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
