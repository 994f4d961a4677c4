// Package shop is a small running program with a dashboard, for the dashboard's tests.
package shop

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/status"
	"github.com/subscriber/subscriber/ops"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

// Token opens the dashboard.
const Token = "secret-token"

// traceback is how the shop's handlers fail: at length, with the last line the one that matters.
const traceback = `exit status 1: Traceback (most recent call last):
  File "/srv/shop/notify.py", line 88, in <module>
    main(sys.stdin.read(), settings.load("/etc/shop/notify.toml"), retries=3, timeout=30)
  File "/srv/shop/notify.py", line 61, in main
    deliver(render(template_for(order), customer_of(order)), server=settings.mail_server)
  File "/srv/shop/mail.py", line 17, in deliver
    connection = smtplib.SMTP(server.host, server.port, timeout=server.timeout)
ConnectionRefusedError: the mail server is down`

// A Shop has handlers and recipes that fail until it is mended.
type Shop struct {
	Config  ops.Config
	Handler http.Handler // serves ops below /admin
	Mended  atomic.Bool
	Store   *MeteredStore
	Resends *Gate // what the dashboard sends passes through it
	Log     *Log

	tb       testing.TB
	requests subscriber.Queue
}

// Open runs a shop until the test ends, and then closes the queue and the store.
func Open(tb testing.TB, db store.Store, requests subscriber.Queue) *Shop {
	s := &Shop{tb: tb, requests: requests, Store: &MeteredStore{Store: db}, Resends: &Gate{Queue: requests}, Log: new(Log)}
	reader, metrics, err := ops.NewMetrics()
	expect.NoError(tb, err)
	log := slog.New(slog.NewTextHandler(s.Log, nil))
	options := []subscriber.Option{
		subscriber.WithStore(db), subscriber.WithLogger(log),
		subscriber.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))),
	}
	sub, engine := subscriber.New(requests, options...), recipe.NewEngine(db, options...)
	s.addHandlers(sub)
	s.addRecipes(engine)

	ctx := tb.Context()
	var wg sync.WaitGroup
	for _, run := range []func(context.Context) error{sub.Run, engine.Run} {
		wg.Go(func() { expect.Equal(tb, "end of Run", run(ctx), nil) })
	}
	wg.Go(func() {
		status.Beat(ctx, db, status.Daemon{Version: "v1.0.0", Config: "/etc/shop/config.jsonnet"}, log)
	})
	tb.Cleanup(func() {
		wg.Wait()
		expect.NoError(tb, errors.Join(requests.Close(), db.Close()))
	})
	s.Config = ops.Config{
		Subscriber: sub, Engine: engine, Metrics: metrics, Token: Token, Logger: log,
		DeadLetters: subscriber.DeadLetters{Store: s.Store, Requests: s.Resends, Options: options},
		Go:          func(task func(context.Context)) { wg.Go(func() { task(ctx) }) },
	}
	s.Handler = http.StripPrefix("/admin", ops.Handler(s.Config))
	subscribertest.Eventually(tb, "the subscriber runs", func() bool { return len(sub.Stats()) > 0 })
	return s
}

func (s *Shop) addHandlers(sub *subscriber.Subscriber) {
	for _, name := range []string{"notify", "invoice"} {
		sub.HandleFunc(name, subscriber.Match{"job": name}, func(context.Context, *subscriber.Request) (subscriber.Message, error) {
			if !s.Mended.Load() {
				return subscriber.Message{}, subscriber.Reject(errors.New(traceback))
			}
			return subscriber.Message{}, nil
		})
	}
	sub.HandleFunc("export", subscriber.Match{"job": "export"}, func(context.Context, *subscriber.Request) (subscriber.Message, error) {
		<-s.tb.Context().Done()
		return subscriber.Message{}, nil
	})
}

// Send sends a message to a handler. The handler export hangs.
func (s *Shop) Send(handler string, m subscriber.Message) {
	s.tb.Helper()
	if m.Headers == nil {
		m.Headers = map[string]string{}
	}
	m.Headers["job"] = handler
	expect.NoError(s.tb, s.requests.Send(s.tb.Context(), m))
}

// Kill makes a dead letter of each body, and waits for them.
func (s *Shop) Kill(handler string, bodies ...string) {
	s.tb.Helper()
	before := s.Letters()
	for _, body := range bodies {
		s.Send(handler, subscriber.Message{Body: []byte(body)})
	}
	s.AwaitLetters(before + len(bodies))
}

// Orders returns n bodies, each with an order number of its own.
func Orders(n int) []string {
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = fmt.Sprintf(`{"order":"ORD-%d","customer":"c-%d"}`, 1000+i, i%7)
	}
	return bodies
}

// Letters counts the dead messages.
func (s *Shop) Letters() int {
	s.tb.Helper()
	n, err := s.Config.DeadLetters.Count(s.tb.Context())
	expect.NoError(s.tb, err)
	return n
}

// AwaitLetters waits until there are that many dead messages.
func (s *Shop) AwaitLetters(want int) {
	s.tb.Helper()
	subscribertest.Eventually(s.tb, fmt.Sprint(want, " letters are dead"), func() bool { return s.Letters() == want })
}
