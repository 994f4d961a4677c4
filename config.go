package subscriber

import (
	"time"

	"github.com/subscriber/subscriber/internal/config"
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

// Register adds the handler to s.
func (h HandlerConfig) Register(s *Subscriber) {
	s.Handle(h.Name, h.Matcher(), h.Handler(), h.Options()...)
}

// Matcher returns what selects the handler's messages.
func (h HandlerConfig) Matcher() Matcher { return Match(h.Match) }

// Handler returns what runs the command.
func (h HandlerConfig) Handler() Handler {
	codes := ExitCodes{Reject: h.ExitCodes.Reject, Retry: h.ExitCodes.Retry, Unrecoverable: h.ExitCodes.Unrecoverable}
	if h.ResponseIgnore != nil {
		codes.NoResponse = h.ResponseIgnore.ExitCode
	}
	return &Exec{Command: h.Command, Dir: h.Dir, Env: h.Env, InheritEnv: h.InheritEnv, ExitCodes: codes, Persistent: h.Persistent}
}

// Options returns the handler's other settings.
func (h HandlerConfig) Options() []HandlerOption {
	opts := []HandlerOption{MaxConcurrency(h.MaxConcurrency), Timeout(h.Timeout), RateLimit(Rate(h.Rate)), LogMessage(h.LogMessage, h.LogBodyFields...)}
	if h.Blocking {
		opts = append(opts, Blocking())
	}
	if h.Response {
		opts = append(opts, Respond())
	}
	if h.Retry != nil {
		opts = append(opts, Retries(Retry(*h.Retry)))
	}
	return opts
}
