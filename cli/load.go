package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/jsonnet"
	"github.com/subscriber/subscriber/internal/mask"
	"github.com/subscriber/subscriber/internal/strict"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

// Load evaluates and checks a config file as the validate command does, except
// that it need not have handlers or recipes.
func Load(ctx context.Context, path string) (*subscriber.Config, error) {
	in := &invocation{flags: flags{configPath: path}}
	if err := in.load(ctx, nil); err != nil {
		return nil, err
	}
	return in.config, nil
}

// A command evaluates only the parts of a config that it needs, so that it does
// not ask for keys that it will not use.
var (
	work      = []string{"handlers", "recipes", "triggers"}
	queueKeys = []string{"request.api_key", "response"}
	noKeys    = slices.Concat(work, queueKeys)
	onlyStore = slices.Concat(noKeys, []string{"scheduler"})
)

// load reads the config without the omitted paths, and checks it, with more if that is not nil.
func (in *invocation) load(ctx context.Context, more func(*strict.Faults), omit ...string) error {
	if in.configPath == "" {
		return usagef("a config is required: use -c FILE or set %sCONFIG", envPrefix)
	}
	result, err := jsonnet.Evaluate(ctx, in.configPath, omit...)
	if err != nil {
		return err
	}
	c, err := subscriber.ParseConfig(result.JSON)
	sendsTasks := present(c.Scheduler) || c.Request.Type == "cloudtasks" || c.Response.Type == "cloudtasks"
	if i := slices.Index(omit, "http"); i >= 0 && sendsTasks { // a task carries the token
		return in.load(ctx, more, slices.Delete(omit, i, i+1)...)
	}
	in.config, in.secrets = c, secretsOf(result)
	in.masker = mask.New(in.secrets...)

	faults, ok := errors.AsType[*strict.Faults](err)
	if !ok {
		faults = new(strict.Faults)
	}
	in.checkBackEnds(faults, omit)
	for i, r := range c.Recipes {
		if r.Schema != nil {
			faults.Check(fmt.Sprintf("recipes[%d].schema", i), recipe.CheckSchema(r.Schema))
		}
	}
	if more != nil {
		more(faults)
	}
	if faults.Err() == nil {
		faults.Check("", in.newEngine(new(store.Memory)).Validate())
	}
	if faults.Err() != nil {
		return fmt.Errorf("%s is not valid:\n%s", in.configPath, in.masker.Text(faults.Error()))
	}
	return nil
}

func (in *invocation) hasRecipes() bool {
	return len(in.Recipes)+len(in.config.Recipes)+len(in.config.Triggers) > 0
}

// receives reports whether anything in the config, or in the program, takes messages.
func (in *invocation) receives() bool {
	return in.Handlers != nil || len(in.config.Handlers) > 0 ||
		slices.ContainsFunc(in.config.Recipes, func(r subscriber.RecipeConfig) bool { return r.Match != nil })
}

// checkDaemon finds what only run would miss.
func (in *invocation) checkDaemon(f *strict.Faults) {
	c := in.config
	if !in.receives() && !in.hasRecipes() {
		f.Add("handlers", "is required unless there are recipes")
	}
	if in.receives() || !in.hasRecipes() {
		f.Require("request.queue", present(c.Request))
	}
	needsResponses := func(at string, i int, responds bool) {
		if responds && !present(c.Response) {
			f.Add(fmt.Sprintf("%s[%d].response", at, i), "needs a response queue")
		}
	}
	for i, h := range c.Handlers {
		needsResponses("handlers", i, h.Response)
	}
	for i, r := range c.Recipes {
		needsResponses("recipes", i, r.Response)
	}
	if c.Request.Type == "pubsub" && c.Request.Push == nil {
		f.Require("request.subscription", c.Request.Subscription != "")
	}
	if (pushed(c.Request) || present(c.Scheduler)) && c.HTTP.Listen == "" {
		f.Add("http.listen", "is required to take pushes")
	}
}

func (in *invocation) validate(ctx context.Context) error {
	if err := in.load(ctx, in.checkDaemon); err != nil {
		return err
	}
	_, err := fmt.Fprintln(in.Stdout, in.configPath, "is valid")
	return err
}

func (in *invocation) newEngine(s store.Store, opts ...subscriber.Option) *recipe.Engine {
	e := recipe.NewEngine(s, opts...)
	for name, limit := range in.Queues {
		e.Queue(name, limit)
	}
	e.Add(in.Recipes...)
	e.Configure(in.config)
	return e
}

// options returns those that every command shares, and then more, and then the program's.
func (in *invocation) options(more ...subscriber.Option) []subscriber.Option {
	return slices.Concat([]subscriber.Option{
		subscriber.WithLogger(in.log), subscriber.WithSecrets(in.secrets...),
		subscriber.WithShutdownTimeout(in.config.ShutdownTimeout), subscriber.WithPollingInterval(in.config.Request.PollingInterval),
	}, more, in.Options)
}
