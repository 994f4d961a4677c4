package slim

import (
	"errors"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/subscriber/subscriber/internal/text"
)

const envPrefix = "SIMPLEMQ_SUBSCRIBER_"

type flags struct {
	configPath, envFile string
	logFormat, logLevel string
	help, version       bool

	headers, signals  []string
	queue, recipe     string
	id, correlationID string
	timeout, delay    time.Duration
	wait, lines       bool
	noUndo            bool

	handler, reason, cause string
	state, search          string
	all, anyQueue          bool

	json, showSecrets bool
	limit, count      int
	from              string

	listen, apiKey, db        string
	visibilityTimeout, expiry time.Duration
}

var commonFlags = []string{"config", "envfile", "log-format", "log-level", "help", "version"}

// newSet has the flags of all commands, so that they may stand anywhere.
func (f *flags) newSet() *pflag.FlagSet {
	s := pflag.NewFlagSet("", pflag.ContinueOnError)
	s.SetOutput(io.Discard)
	s.StringVarP(&f.configPath, "config", "c", "", "the config `file`, in Jsonnet or JSON ($"+envPrefix+"CONFIG)")
	s.StringVarP(&f.envFile, "envfile", "e", "", "set variables from this `file` first ($"+envPrefix+"ENVFILE)")
	s.StringVar(&f.logFormat, "log-format", "", "text (default) or json ($"+envPrefix+"LOG_FORMAT)")
	s.StringVar(&f.logLevel, "log-level", "", "debug, info (default), warn or error ($"+envPrefix+"LOG_LEVEL)")
	s.BoolVarP(&f.help, "help", "h", false, "print help")
	s.BoolVarP(&f.version, "version", "v", false, "print the version")

	s.StringArrayVarP(&f.headers, "header", "H", nil, "a header, as `name=value`; may be repeated")
	s.StringArrayVar(&f.signals, "signal", nil, "a signal for the run, as `name=JSON`; may be repeated")
	s.StringVar(&f.queue, "queue", "", "the `name` of a request queue")
	s.StringVar(&f.recipe, "recipe", "", "the `name` of a recipe")
	s.StringVar(&f.id, "id", "", "a `key` that makes a repeat the same message, or the same run")
	s.StringVar(&f.correlationID, "correlation-id", "", "the `ID` that the run logs and passes on")
	s.Var(newDuration(&f.timeout, 0), "timeout", "how long to wait (default: 30s for send, no limit for start)")
	s.Var(newDuration(&f.delay, 0), "delay", "put the message or the first step off, as in 90s or 3d")
	s.BoolVar(&f.wait, "wait", false, "wait for the result and print it; exit 1 if it is a failure")
	s.BoolVar(&f.lines, "lines", false, "send each line that is not empty as a message")
	s.BoolVar(&f.noUndo, "no-undo", false, "leave the steps that were done as they are")

	s.StringVar(&f.handler, "handler", "", "only those of the handler or recipe with this `name`")
	s.StringVar(&f.reason, "reason", "", "only those with this `reason`: "+oneOf(flagValues["reason"]))
	s.StringVar(&f.cause, "cause", "", "only those whose cause contains this `text`")
	s.StringVar(&f.state, "state", "", "only those in this `state`: "+oneOf(flagValues["state"]))
	s.StringVar(&f.search, "search", "", "only those with this `text` in their ID, cause, headers or body, in any letter case")
	s.BoolVar(&f.all, "all", false, "every dead letter of the config's queues and recipes")
	s.BoolVar(&f.anyQueue, "any-queue", false, "also those of queues and recipes that the config lacks")

	s.BoolVar(&f.json, "json", false, "print JSON")
	s.BoolVar(&f.showSecrets, "show-secrets", false, "do not mask secrets")
	s.IntVar(&f.limit, "limit", 0, "list only the newest `n`")
	s.IntVar(&f.count, "count", 3, "show the next `n` times of each")
	s.StringVar(&f.from, "from", "", "show the times after this `time`, in RFC 3339 (default: now)")

	s.StringVar(&f.listen, "listen", "127.0.0.1:18080", "the `address` to listen on")
	s.StringVar(&f.apiKey, "api-key", "", "the `key` that clients must send; required ($"+envPrefix+"API_KEY)")
	s.StringVar(&f.db, "db", "", "the SQLite `file` (default: serve.db in the state directory)")
	s.Var(newDuration(&f.visibilityTimeout, 30*time.Second), "visibility-timeout", "how long a received message stays hidden, 5s to 15m")
	s.Var(newDuration(&f.expiry, 96*time.Hour), "expiry", "how long a message is kept, 1m to 14d")
	return s
}

// A duration is a flag that also takes days.
type duration time.Duration

func newDuration(target *time.Duration, initial time.Duration) *duration {
	*target = initial
	return (*duration)(target)
}

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return "0" // which the help leaves out
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(s string) error {
	parsed, err := text.ParseDuration(s)
	if parsed < 0 {
		return errors.New("it cannot be negative")
	}
	*d = duration(parsed)
	return err
}
