package subscriber_test

import (
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestParseConfigTakesNullsAndEmptyValuesAsDefaults(t *testing.T) {
	c, err := subscriber.ParseConfig([]byte(`{"request": {"queue": "q", "polling_interval": "", "rate": "30/m"}, "response": null, "handlers": [
		{"Name": "a", "match": {}, "command": ["cat"], "timeout": null, "max_concurrency": 0, "response_ignore": null},
		{"name": "a", "match": {"k": "v"}, "command": ["cat"], "timeout": "1m30s", "rate": "5/10s"}]}`))
	expect.NoError(t, err)
	expect.Equal(t, "rates", []float64{float64(c.Request.Rate), float64(c.Handlers[1].Rate)}, []float64{0.5, 0.5})
	expect.Equal(t, "durations", []time.Duration{c.Request.PollingInterval, c.Handlers[0].Timeout, c.Handlers[1].Timeout}, []time.Duration{0, 0, 90 * time.Second})
}

func TestASignalHandlerNeedsAnEngine(t *testing.T) {
	c, err := subscriber.ParseConfig([]byte(`{"handlers": [{"name": "paid", "match": {}, "signal": {"run": ".body", "name": "paid"}}]}`))
	expect.NoError(t, err)
	s := subscriber.New(subscribertest.NewQueue("requests"))
	c.Handlers[0].Register(s)
	expect.Fails(t, s.Run(t.Context()), "recipe.Engine.Register")
}

func TestParseConfigListsEveryFaultOnce(t *testing.T) {
	_, err := subscriber.ParseConfig([]byte(`{
		"request": {"polling_interval": 5, "rate": "fast"}, "shutdown_timeout": "-1s",
		"handlers": [
			{"name": 7, "match": {"n": 1}, "command": "cat", "max_concurency": 2, "blocking": "yes"},
			{"command": ["cat"], "response_ignore": {"exit_code": 9}, "exit_codes": {"reject": 9, "retry": 0}, "env": {"A=B": ""}, "inherit_env": ["["]},
			"cat"],
		"recipes": [{"name": "r", "response": true, "steps": [
			{"name": "a", "command": ["cat"], "queue": "invoice", "retry": {"backoff": "1h", "max_backoff": "1s"}}, {"name": ".a", "command": ["cat"]}]}],
		"queues": {"invoices": {"concurrency": -1}}}`))
	expect.Fails(t, err, `max_concurency: unknown key; did you mean "max_concurrency"?`, `did you mean "invoices"?`)
	var paths []string
	for line := range strings.Lines(err.Error()) {
		path, _, _ := strings.Cut(line, ": ")
		paths = append(paths, path)
	}
	expect.Equal(t, "paths", paths, []string{
		"handlers[0].blocking", "handlers[0].command", "handlers[0].match.n", "handlers[0].max_concurency", "handlers[0].name", "handlers[2]",
		"request.polling_interval", "request.rate", "shutdown_timeout",
		"handlers[1].name", "handlers[1].match", "handlers[1].response_ignore", "handlers[1].env.A=B", "handlers[1].inherit_env[0]",
		"handlers[1].exit_codes.reject", "handlers[1].exit_codes.retry", "queues.invoices.concurrency",
		"recipes[0].response", "recipes[0].steps[0].queue", "recipes[0].steps[0].retry.max_backoff", "recipes[0].steps[1].name",
	})
}
