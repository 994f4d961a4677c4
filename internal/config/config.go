// Package config has the parts of a config file, and the checks that need no
// back end. docs/configuration.md describes the keys.
package config

import (
	"encoding/json"
	"time"

	"github.com/subscriber/subscriber/internal/expr"
	"github.com/subscriber/subscriber/internal/strict"
)

// Work is everything that a config runs.
type Work struct {
	Handlers  []Handler
	Recipes   []Recipe
	Triggers  []Task
	Schedules []Schedule
	Queues    map[string]Limit
	Workers   int
}

// An Action is the command or the URL of a handler, a step or an undo.
type Action struct {
	At strict.Path

	Command    []string          `json:"command"`
	Env        map[string]string `json:"env"`
	InheritEnv []string          `json:"inherit_env"`
	Dir        string            `json:"dir"`
	ExitCodes  ExitCodes         `json:"exit_codes"`
	Persistent bool              `json:"persistent"`

	URL     string            `json:"url"`
	Headers map[string]string `json:"headers"`

	Output  string        `json:"output"`
	Timeout time.Duration `json:"timeout"`
	Retry   *Retry        `json:"retry"`
}

// OutputLog is the Output that logs what an action prints, in place of using it.
const OutputLog = "log"

// ExitCodes gives exit codes a meaning.
type ExitCodes struct {
	Reject        *int `json:"reject"`
	Retry         *int `json:"retry"`
	Unrecoverable *int `json:"unrecoverable"`
}

// Retry is a policy of exponential backoff.
type Retry struct {
	MaxAttempts int           `json:"max_attempts"`
	Backoff     time.Duration `json:"backoff"`
	MaxBackoff  time.Duration `json:"max_backoff"`
}

// A Route says which messages a handler or a recipe takes, and whether it answers them.
type Route struct {
	From         string            `json:"from"`
	Match        map[string]string `json:"match"`
	MatchPattern bool              `json:"match_pattern"`
	When         *expr.Expr        `json:"when"`
	Response     bool              `json:"response"`
}

// takesMessages reports whether the route is given at all.
func (r Route) takesMessages() bool { return r.Match != nil || r.When != nil || r.From != "" }

// A Handler does an action, or sends a signal, for each message of its route.
type Handler struct {
	Name string `json:"name"`
	Route
	Action
	Signal *Signal `json:"signal"`

	Blocking       bool            `json:"blocking"`
	MaxConcurrency int             `json:"max_concurrency"`
	Rate           Rate            `json:"rate"`
	Key            *expr.Expr      `json:"key"`
	Backlog        string          `json:"backlog"`
	ResponseIgnore *ResponseIgnore `json:"response_ignore"`

	LogMessage      string   `json:"log_message"`
	LogBodyFields   []string `json:"log_body_fields"`
	LogHeaderFields []string `json:"log_header_fields"`
}

// BacklogInStore is the Backlog that moves a handler's messages to the store.
const BacklogInStore = "store"

// A Signal names the signal that a handler sends, and the run that gets it.
type Signal struct {
	Run  *expr.Expr `json:"run"`
	Name string     `json:"name"`
}

// ResponseIgnore names the exit code that gets no response.
type ResponseIgnore struct {
	ExitCode *int `json:"exit_code"`
}

// A Recipe is a sequence of steps.
type Recipe struct {
	At   strict.Path
	Name string `json:"name"`
	Route
	Input  *expr.Expr      `json:"input"`
	Schema json.RawMessage `json:"schema"`

	Key      *expr.Expr    `json:"key"`
	Priority *expr.Expr    `json:"priority"`
	Deadline time.Duration `json:"deadline"`

	Steps         []Step   `json:"steps"`
	Removed       []string `json:"removed"`
	Unrecoverable *Task    `json:"unrecoverable"`
}

// TriggerPrefix and a trigger's name make the name of its recipe.
const TriggerPrefix = "trigger."

// MaxPriority is the highest priority of a run.
const MaxPriority = 9

// A Task is an action on one of the recipes' queues: a trigger, an undo, an
// unrecoverable handler, or what a step does.
type Task struct {
	Name  string `json:"name"`
	Queue string `json:"queue"`
	Action
}

// A Step does a task, sleeps, or awaits a signal.
type Step struct {
	Task
	Await      *Await        `json:"await"`
	Sleep      time.Duration `json:"sleep"`
	SleepUntil *expr.Expr    `json:"sleep_until"`

	When           *expr.Expr `json:"when"`
	Undo           *Task      `json:"undo"`
	Pivot          bool       `json:"pivot"`
	OnChildFailure string     `json:"on_child_failure"`
}

// The values of OnChildFailure.
const (
	FailWithChild     = "fail"
	ContinuePastChild = "continue"
)

// Await says how long a step waits for its signal, and whether it can do without.
type Await struct {
	Timeout  time.Duration `json:"timeout"`
	Optional bool          `json:"optional"`
}

// A Schedule starts a recipe at the times of a cron line.
type Schedule struct {
	At       strict.Path
	Name     string          `json:"name"`
	Cron     string          `json:"cron"`
	TimeZone string          `json:"time_zone"`
	Recipe   string          `json:"recipe"`
	Input    json.RawMessage `json:"input"`
}

// A Limit bounds a queue of steps.
type Limit struct {
	Concurrency int  `json:"concurrency"`
	Rate        Rate `json:"rate"`
}
