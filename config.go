package subscriber

import (
	"encoding/json"
	"time"

	"github.com/subscriber/subscriber/internal/strict"
)

// Config is the content of a config file. Package cli evaluates the Jsonnet and
// opens the back ends that it names; docs/configuration.md describes the keys.
type Config struct {
	SimpleMQ struct {
		APIURL string `json:"api_url"`
	} `json:"simplemq"`
	Request         QueueConfig      `json:"request"`
	Response        QueueConfig      `json:"response"`
	DeadLetter      DeadLetterConfig `json:"dead_letter"`
	Store           StoreConfig      `json:"store"`
	HTTP            HTTPConfig       `json:"http"`
	ShutdownTimeout time.Duration    `json:"shutdown_timeout"`
	Handlers        []HandlerConfig  `json:"handlers"`

	Recipes   []RecipeConfig         `json:"recipes"`
	Triggers  []StepConfig           `json:"triggers"`
	Queues    map[string]LimitConfig `json:"queues"`
	Workers   int                    `json:"workers"`
	Scheduler QueueConfig            `json:"scheduler"`
}

// QueueConfig names a queue. Which fields apply depends on Type. The zero value is no queue.
type QueueConfig struct {
	Type            string        `json:"type"`
	Queue           string        `json:"queue"`
	Rate            Rate          `json:"rate"`
	PollingInterval time.Duration `json:"polling_interval"`
	APIKey          string        `json:"api_key"`
	APIURL          string        `json:"api_url"`
	URL             string        `json:"url"`
	TLS             TLSConfig     `json:"tls"`
	Project         string        `json:"project"`
	Topic           string        `json:"topic"`
	Subscription    string        `json:"subscription"`
	Push            *PushConfig   `json:"push"`
	Endpoint        string        `json:"endpoint"`
}

// TLSConfig names PEM files.
type TLSConfig struct {
	CAFile   string `json:"ca_file"`
	CertFile string `json:"cert_file"`
	KeyFile  string `json:"key_file"`
}

// PushConfig says whose OIDC token a push must carry.
type PushConfig struct {
	Audience       string `json:"audience"`
	ServiceAccount string `json:"service_account"`
}

// DeadLetterConfig is a queue that also gets the dead letters, or the choice to keep none.
type DeadLetterConfig struct {
	QueueConfig
	Discard bool `json:"discard"`
}

// StoreConfig names a store. Which fields apply depends on Type.
type StoreConfig struct {
	Type       string `json:"type"`
	Path       string `json:"path"`
	URL        string `json:"url"`
	Project    string `json:"project"`
	Database   string `json:"database"`
	Collection string `json:"collection"`
}

// HTTPConfig is the daemon's HTTP server.
type HTTPConfig struct {
	Listen string `json:"listen"`
	Token  string `json:"token"`
}

// CommandConfig is what handlers and steps have in common.
type CommandConfig struct {
	Command    []string          `json:"command"`
	Timeout    time.Duration     `json:"timeout"`
	Env        map[string]string `json:"env"`
	InheritEnv []string          `json:"inherit_env"`
	Dir        string            `json:"dir"`
	Retry      *Retry            `json:"retry"`
	ExitCodes  ExitCodes         `json:"exit_codes"`
	Persistent bool              `json:"persistent"`
}

// HandlerConfig is a handler that runs a command.
type HandlerConfig struct {
	Name  string `json:"name"`
	Match Match  `json:"match"`
	CommandConfig
	Blocking       bool `json:"blocking"`
	MaxConcurrency int  `json:"max_concurrency"`
	Rate           Rate `json:"rate"`
	Response       bool `json:"response"`
	ResponseIgnore *struct {
		ExitCode *int `json:"exit_code"`
	} `json:"response_ignore"`
	LogMessage    string   `json:"log_message"`
	LogBodyFields []string `json:"log_body_fields"`
}

// RecipeConfig is a recipe of commands.
type RecipeConfig struct {
	Name          string          `json:"name"`
	Match         Match           `json:"match"`
	Response      bool            `json:"response"`
	Schema        json.RawMessage `json:"schema"`
	Steps         []StepConfig    `json:"steps"`
	Unrecoverable *StepConfig     `json:"unrecoverable"`
}

// StepConfig is a step or a trigger that runs a command.
type StepConfig struct {
	Name  string `json:"name"`
	Queue string `json:"queue"`
	CommandConfig
}

// LimitConfig limits a queue of steps.
type LimitConfig struct {
	Concurrency int  `json:"concurrency"`
	Rate        Rate `json:"rate"`
}

// ParseConfig decodes JSON, and checks its keys, handlers and recipes. The
// error has a line for each fault, which begins with the key's path. The config
// is returned even then, as far as it could be read.
func ParseConfig(data []byte) (*Config, error) {
	var c Config
	var faults strict.Faults
	faults.Decode(data, &c)
	c.check(&faults)
	return &c, faults.Err()
}

// Exec returns the handler that runs the command.
func (c CommandConfig) Exec() *Exec {
	return &Exec{Command: c.Command, Dir: c.Dir, Env: c.Env, InheritEnv: c.InheritEnv, ExitCodes: c.ExitCodes, Persistent: c.Persistent}
}

// Exec returns the handler that runs the command.
func (h HandlerConfig) Exec() *Exec { return h.command().Exec() }

// command returns the command with response_ignore among its exit codes.
func (h HandlerConfig) command() CommandConfig {
	if h.ResponseIgnore != nil {
		h.ExitCodes.NoResponse = h.ResponseIgnore.ExitCode
	}
	return h.CommandConfig
}

// Register adds the handler to s.
func (h HandlerConfig) Register(s *Subscriber) {
	opts := []HandlerOption{MaxConcurrency(h.MaxConcurrency), Timeout(h.Timeout), RateLimit(h.Rate), LogMessage(h.LogMessage, h.LogBodyFields...)}
	if h.Blocking {
		opts = append(opts, Blocking())
	}
	if h.Response {
		opts = append(opts, Respond())
	}
	if h.Retry != nil {
		opts = append(opts, Retries(*h.Retry))
	}
	s.Handle(h.Name, h.Match, h.Exec(), opts...)
}
