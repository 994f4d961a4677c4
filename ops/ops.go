// Package ops serves what an operator needs: health checks, Prometheus metrics and a dashboard.
package ops

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/httpauth"
	"github.com/subscriber/subscriber/recipe"
)

// Config names what to show. Any part may be missing.
type Config struct {
	Subscriber *subscriber.Subscriber
	Engine     *recipe.Engine
	// DeadLetters also names the store and the request queues that the overview shows.
	DeadLetters subscriber.DeadLetters
	Metrics     http.Handler // see [NewMetrics]
	// Token opens all but the health checks, as a Bearer token or a Basic password. "" refuses everyone.
	Token string
	// Logger gets a line for each action on the dashboard. The default is [slog.Default].
	Logger *slog.Logger
	// Go starts a resend or a purge, which goes on after the browser has left.
	// A program that ends the task's context and waits for it, before it closes
	// its store, has no message sent twice. The default is a plain goroutine.
	Go func(task func(context.Context))
}

func (c Config) background(task func(context.Context)) {
	if c.Go != nil {
		c.Go(task)
		return
	}
	go task(context.Background())
}

func (c Config) queues() []subscriber.Queue {
	if c.DeadLetters.Requests == nil {
		return c.DeadLetters.Others
	}
	return append([]subscriber.Queue{c.DeadLetters.Requests}, c.DeadLetters.Others...)
}

// Handler serves these routes. Its links are relative, so it also works below [http.StripPrefix].
//
//	/healthz   200 while the process lives
//	/readyz    200, or 503 with the cause
//	/metrics   Prometheus format
//	/ui/       the dashboard
func Handler(c Config) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		httpauth.Answer(w, http.StatusOK, map[string]string{"status": "ok"})
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := c.ready(r.Context()); err != nil {
			httpauth.Fail(w, http.StatusServiceUnavailable, err.Error())
			return
		}
		httpauth.Answer(w, http.StatusOK, map[string]string{"status": "ok"})
	})
	if c.Metrics != nil {
		mux.Handle("GET /metrics", httpauth.Require(c.Token, c.Metrics))
	}
	mux.Handle("/ui/", httpauth.Require(c.Token, newDashboard(c)))
	for _, pattern := range []string{"GET /{$}", "GET /ui"} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) { redirect(w, "ui/") })
	}
	return mux
}

// redirect keeps the location relative, which [http.Redirect] would not.
func redirect(w http.ResponseWriter, location string) {
	w.Header().Set("Location", location)
	w.WriteHeader(http.StatusSeeOther)
}

func (c Config) ready(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond) // a health probe often times out after a second
	defer cancel()
	if c.Subscriber != nil {
		err = c.Subscriber.Ready(ctx)
	}
	if c.Engine != nil {
		err = errors.Join(err, c.Engine.Ready(ctx))
	}
	return err
}

// NewMetrics returns a reader for the meter provider that the subscriber and
// the engine use, and the handler that serves what it reads.
func NewMetrics() (sdkmetric.Reader, http.Handler, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	if err != nil {
		return nil, nil, err
	}
	return reader, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), nil
}
