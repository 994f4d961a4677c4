package slim

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/jsonnet"
	"github.com/subscriber/subscriber/internal/mask"
	"github.com/subscriber/subscriber/internal/strict"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

// Load evaluates and checks a config file as the validate command does, except
// that it need not have handlers or recipes.
func Load(ctx context.Context, path string, backEnds ...BackEnd) (*subscriber.Config, error) {
	in := App{}.newInvocation(backEnds)
	in.flags.configPath = path
	if err := in.load(ctx, nil); err != nil {
		return nil, err
	}
	return in.config.Config, nil
}

// loaded is a config with the secrets in it.
type loaded struct {
	*subscriber.Config
	secrets []string
	masker  mask.Masker
}

// A command evaluates only the parts of a config that it needs, so that it does
// not ask for keys that it will not use. These are the parts that it can omit.
var (
	serving     = []string{"http", "webhooks", "dead_letter"}
	allWork     = []string{"handlers", "recipes", "triggers", "schedules"}
	backEndKeys = []string{"simplemq", "request", "response", "store", "scheduler"}
	credentials = []string{"request.api_key", "response.api_key"}
	actions     = keysBelow(
		[]string{"handlers", "triggers", "recipes.steps", "recipes.steps.undo", "recipes.unrecoverable"},
		[]string{"command", "env", "inherit_env", "dir", "url", "headers"})
)

func keysBelow(parents, keys []string) (paths []string) {
	for _, parent := range parents {
		for _, key := range keys {
			paths = append(paths, parent+"."+key)
		}
	}
	return paths
}

// A check adds the faults that matter only to one command.
type check func(*strict.Faults, *loaded)

// load reads the config as read does, and makes it the invocation's.
func (in *invocation) load(ctx context.Context, more check, omit ...string) (err error) {
	in.config, err = in.read(ctx, more, omit...)
	return err
}

// read evaluates the config without the omitted paths, and checks it, with more if that is not nil.
func (in *invocation) read(ctx context.Context, more check, omit ...string) (*loaded, error) {
	path := in.flags.configPath
	if path == "" {
		return nil, errNoConfig
	}
	result, err := jsonnet.Evaluate(ctx, path, omit...)
	if err != nil {
		return nil, err
	}
	parsed, err := subscriber.ParseConfig(result.JSON)
	if i := slices.Index(omit, "http"); i >= 0 && sendsTasks(parsed) { // a task carries the token
		return in.read(ctx, more, slices.Concat(omit[:i], omit[i+1:])...)
	}
	c := &loaded{Config: parsed, secrets: secretsOf(result)}
	c.masker = mask.New(c.secrets...)

	faults, ok := errors.AsType[*strict.Faults](err)
	if !ok {
		faults = new(strict.Faults)
	}
	in.checkBackEnds(faults, c)
	in.checkWork(ctx, faults, c)
	if !slices.Contains(omit, "request") {
		checkQueueNames(faults, c)
	}
	if more != nil {
		more(faults, c)
	}
	faults.Forget(omit...)
	if faults.Err() == nil {
		faults.Check("", in.newEngine(c, new(store.Memory)).Validate())
	}
	if faults.Err() != nil {
		return nil, fmt.Errorf("%s is not valid:\n%s", path, c.masker.Text(faults.Error()))
	}
	return c, nil
}

var errNoConfig = usagef("a config is required: use -c FILE or set %sCONFIG", envPrefix)

func sendsTasks(c *subscriber.Config) bool {
	isTasks := func(q config.Queue) bool { return q.Type == "cloudtasks" }
	return c.Scheduler.Present() || isTasks(c.Response) || slices.ContainsFunc(c.Requests, isTasks)
}

func (in *invocation) validate(ctx context.Context) error {
	if err := in.load(ctx, in.checkDaemon); err != nil {
		return err
	}
	for _, warning := range slices.Concat(in.config.Work().Warnings(), scriptWarnings(ctx, in.config)) {
		in.notef("warning: %s", warning)
	}
	return in.say(in.flags.configPath, "is valid")
}

func (in *invocation) hasRecipes(c *loaded) bool {
	return len(in.app.Recipes)+len(c.Recipes)+len(c.Triggers) > 0
}

// receives reports whether anything in the config, or in the program, takes messages.
func (in *invocation) receives(c *loaded) bool {
	return in.app.Handlers != nil || len(c.Work().Takers()) > 0
}

func (in *invocation) engineOn(c *loaded, b *backEnds, more ...subscriber.Option) *recipe.Engine {
	e := in.newEngine(c, b.store, in.options(c, slices.Concat(b.options, more)...)...)
	e.Alarm = b.alarm
	return e
}

func (in *invocation) newEngine(c *loaded, s store.Store, opts ...subscriber.Option) *recipe.Engine {
	e := recipe.NewEngine(s, opts...)
	for name, limit := range in.app.Queues {
		e.Queue(name, limit)
	}
	e.Add(in.app.Recipes...)
	e.Configure(c.Config)
	return e
}

// options returns, in this order, the options that all commands share, more, and App.Options.
func (in *invocation) options(c *loaded, more ...subscriber.Option) []subscriber.Option {
	return slices.Concat([]subscriber.Option{
		subscriber.WithLogger(in.log), subscriber.WithSecrets(c.secrets...),
		subscriber.WithShutdownTimeout(c.ShutdownTimeout),
	}, more, in.app.Options)
}
