package subscriber

import (
	"context"
	"errors"
	"time"

	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/expr"
	"github.com/subscriber/subscriber/internal/strict"
)

// Config is the content of a config file. Package cli evaluates the Jsonnet and
// opens the back ends that it names. Each field is a key of docs/configuration.md.
type Config struct {
	Requests   []config.Queue    `json:"request" strict:"or-one"`
	Request    config.Queue      `json:"-"` // the first of Requests, if there is one
	Response   config.Queue      `json:"response"`
	DeadLetter config.DeadLetter `json:"dead_letter"`
	SimpleMQ   config.SimpleMQ   `json:"simplemq"`
	Store      config.Store      `json:"store"`

	HTTP            config.HTTP      `json:"http"`
	Webhooks        []config.Webhook `json:"webhooks"`
	ShutdownTimeout time.Duration    `json:"shutdown_timeout"`
	Handlers        []HandlerConfig  `json:"handlers"`

	Recipes   []config.Recipe         `json:"recipes"`
	Triggers  []config.Task           `json:"triggers"`
	Schedules []config.Schedule       `json:"schedules"`
	Queues    map[string]config.Limit `json:"queues"`
	Workers   int                     `json:"workers"`
	Scheduler config.Queue            `json:"scheduler"`
}

// ParseConfig decodes JSON, and checks its keys, handlers and recipes. The
// error has a line for each fault, which begins with the key's path. The config
// is returned even then, as far as it could be read.
func ParseConfig(data []byte) (*Config, error) {
	var c Config
	var faults strict.Faults
	faults.Decode(data, &c, config.Hints)
	if len(c.Requests) > 0 {
		c.Request = c.Requests[0]
	}
	c.Work().Check(&faults)
	return &c, faults.Err()
}

// Work returns everything that the config runs, without its back ends.
func (c *Config) Work() config.Work {
	w := config.Work{Recipes: c.Recipes, Triggers: c.Triggers, Schedules: c.Schedules, Queues: c.Queues, Workers: c.Workers}
	for _, h := range c.Handlers {
		w.Handlers = append(w.Handlers, config.Handler(h))
	}
	return w
}

// HandlerConfig is one of a config's handlers.
type HandlerConfig config.Handler

// Register adds the handler to s. One that sends a signal needs an engine:
// recipe.Engine.Register adds those, with all of a config's other handlers.
func (h HandlerConfig) Register(s *Subscriber) {
	s.Handle(h.Name, h.Matcher(), h.Handler(), h.Options()...)
}

// Matcher returns what selects the handler's messages.
func (h HandlerConfig) Matcher() Matcher {
	var headers Matcher = Match(h.Match)
	if h.MatchPattern {
		headers = MatchPattern(h.Match)
	}
	if h.When == nil {
		return headers
	}
	return MatchAll(headers, MatchFunc(func(m Message) bool {
		// A message of another shape is for another handler, so an error is no match.
		holds, _ := h.When.Holds(expr.Message(m.Headers, m.Body))
		return holds
	}))
}

// Handler returns what runs the command, or calls the URL.
func (h HandlerConfig) Handler() Handler {
	logs := h.Output == config.OutputLog
	if h.Signal != nil {
		return needsEngine{}
	}
	if h.URL != "" {
		return &HTTP{URL: h.URL, Headers: h.Headers, LogOutput: logs}
	}
	codes := ExitCodes{Reject: h.ExitCodes.Reject, Retry: h.ExitCodes.Retry, Unrecoverable: h.ExitCodes.Unrecoverable}
	if h.ResponseIgnore != nil {
		codes.NoResponse = h.ResponseIgnore.ExitCode
	}
	return &Exec{Command: h.Command, Dir: h.Dir, Env: h.Env, InheritEnv: h.InheritEnv, ExitCodes: codes, Persistent: h.Persistent, LogOutput: logs}
}

// Options returns the handler's other settings.
func (h HandlerConfig) Options() (opts []HandlerOption) {
	add := func(given bool, opt HandlerOption) {
		if given {
			opts = append(opts, opt)
		}
	}
	add(h.From != "", From(h.From))
	add(h.Response, Respond())
	add(h.Blocking, Blocking())
	add(h.MaxConcurrency != 0, MaxConcurrency(h.MaxConcurrency))
	add(h.Timeout != 0, Timeout(h.Timeout))
	add(h.Rate != 0, RateLimit(Rate(h.Rate)))
	add(h.Backlog == config.BacklogInStore, Backlog())
	add(h.Key != nil, Key(func(m Message) (string, error) { return h.Key.Text(expr.Message(m.Headers, m.Body)) }))
	add(h.LogMessage != "", LogMessage(h.LogMessage, h.LogBodyFields...))
	add(len(h.LogHeaderFields) > 0, LogHeaders(h.LogHeaderFields...))
	if h.Retry != nil {
		opts = append(opts, Retries(Retry(*h.Retry)))
	}
	return opts
}

// needsEngine makes Run fail at the start for a signal handler that was registered without an engine.
type needsEngine struct{}

func (needsEngine) Check(context.Context) error {
	return errors.New("it sends a signal, so register it with recipe.Engine.Register")
}

func (n needsEngine) Handle(ctx context.Context, _ *Request) (Message, error) {
	return Message{}, n.Check(ctx)
}
