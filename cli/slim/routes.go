package slim

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/httpauth"
	"github.com/subscriber/subscriber/ops"
	"github.com/subscriber/subscriber/webhook"
)

// Where pushed request queues, the scheduler's tasks and webhooks arrive.
const (
	pushPath  = "/push"
	wakePath  = "/wake"
	hooksPath = "/hooks/"
)

// ServeHTTP passes a request to the current generation.
func (d *daemon) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g := d.current.Load()
	if r.URL.Path == "/readyz" && !g.config.DeadLetter.Discard {
		if err := d.openStore(r.Context()); err != nil {
			httpauth.Fail(w, http.StatusServiceUnavailable, "the store cannot be used: "+err.Error())
			return
		}
	}
	g.routes.ServeHTTP(w, r)
}

// routes returns the handler of all of a generation's routes. byPath comes with its webhooks, and gets the push routes too.
func (d *daemon) routes(g *generation, byPath map[string]http.Handler) http.Handler {
	b, c := d.backEnds, g.config
	for i, q := range c.queues()[:len(b.requests)] {
		if receiver, ok := b.requests[i].(http.Handler); ok && g.subscriber != nil {
			for _, path := range c.pushPaths(q) {
				byPath[path] = receiver
			}
		}
	}
	if b.alarm != nil && g.hasRecipes {
		byPath[wakePath] = b.alarm.Handler(d.workOnRuns)
	}
	shown := ops.Config{
		Subscriber: g.subscriber, DeadLetters: b.letters(), Metrics: d.telemetry.metrics,
		Token: c.HTTP.Token, Logger: c.masker.Logger(d.in.log), Go: d.inBackground,
	}
	if g.hasRecipes {
		shown.Engine = g.engine
	}
	operations := ops.Handler(shown)
	runs := g.engine.Handler(c.HTTP.Token)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case byPath[path] != nil:
			byPath[path].ServeHTTP(w, r)
		case strings.HasPrefix(path, hooksPath):
			httpauth.Fail(w, http.StatusNotFound, "there is no such webhook")
		case isRunsPath(path) && b.store != nil:
			runs.ServeHTTP(w, r)
		default:
			operations.ServeHTTP(w, r)
		}
	})
}

// isRunsPath knows the engine's routes, which b0rker's clients call with an app's name in front.
func isRunsPath(path string) bool {
	parts := strings.SplitN(path, "/", 4)
	leading := parts[min(1, len(parts)):min(3, len(parts))] // the first two segments
	return !strings.HasPrefix(path, "/ui/") && (slices.Contains(leading, "v2") || slices.Contains(leading, "_status"))
}

func (d *daemon) webhooks(c *loaded) (byPath map[string]http.Handler, _ error) {
	byPath = map[string]http.Handler{}
	for _, w := range c.Webhooks {
		i, err := c.request(w.Queue)
		if err != nil {
			return nil, err
		}
		settings := webhookConfig(w)
		settings.Client = subscriber.NewClient(d.backEnds.requests[i], d.options(c)...)
		settings.Log = c.masker.Logger(d.in.log)
		byPath[hooksPath+w.Name], err = webhook.New(settings)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", w.At, err)
		}
	}
	return byPath, nil
}

func webhookConfig(w config.Webhook) webhook.Config {
	return webhook.Config{Name: w.Name, Type: webhook.Type(w.Type), Secret: w.Secret}
}
