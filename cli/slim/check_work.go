package slim

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/strict"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

// checkWork adds the faults that the config's own checks cannot see.
func (in *invocation) checkWork(ctx context.Context, f *strict.Faults, c *loaded) {
	for _, a := range c.Work().Actions() {
		if len(a.Command) > 0 {
			checkSplit(f, a)
			continue
		}
		addBelow(f, a.At, (&subscriber.HTTP{URL: a.URL, Headers: a.Headers}).Check(ctx))
	}
	for _, r := range c.Recipes {
		if r.Schema != nil {
			f.Check(r.At.Key("schema"), recipe.CheckSchema(r.Schema))
		}
	}
	recipes := in.recipeNames(c)
	for _, s := range c.Schedules {
		f.Check(s.At.Key("cron"), recipe.CheckCron(s.Cron))
		f.Check(s.At.Key("time_zone"), recipe.CheckZone(s.TimeZone))
		if !slices.Contains(recipes, s.Recipe) {
			f.Add(s.At.Key("recipe"), "there is no recipe %q%s", s.Recipe, text.Suggest(s.Recipe, recipes))
		}
	}
	hooks := config.Names{}
	for _, w := range c.Webhooks {
		hooks.Add(f, w.At, w.Name)
		addBelow(f, w.At, webhookConfig(w).Check())
	}
}

// recipeNames returns the names that runs can be started by, also for a config with faults.
func (in *invocation) recipeNames(c *loaded) []string {
	return in.newEngine(c, new(store.Memory)).Recipes()
}

// addBelow adds the lines of an error that each begin with a key, as "url: …" does.
func addBelow(f *strict.Faults, at strict.Path, err error) {
	if err == nil {
		return
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		key, fault, _ := strings.Cut(line, ": ")
		f.Add(at.Key(key), "%s", fault)
	}
}

// programExists reports whether an action in a directory would find a program on this machine.
func programExists(dir, program string) bool {
	if dir != "" && filepath.Base(program) != program && !filepath.IsAbs(program) {
		program = dir + string(filepath.Separator) + program
	}
	_, err := exec.LookPath(program)
	return err == nil
}

// scriptWarnings names the programs that are here and cannot start, such as a script with no #! line.
func scriptWarnings(ctx context.Context, c *loaded) (lines []string) {
	for _, a := range c.Work().Actions() {
		if len(a.Command) == 0 || !programExists(a.Dir, a.Command[0]) {
			continue
		}
		if err := (&subscriber.Exec{Command: a.Command, Dir: a.Dir}).Check(ctx); err != nil {
			lines = append(lines, a.At.Key(err.Error()))
		}
	}
	return lines
}

// checkSplit refuses a command line that is written as one word. The program
// need not exist where the config is checked, and its path may have a space.
func checkSplit(f *strict.Faults, a config.Action) {
	program := a.Command[0]
	words := strings.Fields(program)
	if len(words) < 2 || programExists(a.Dir, program) {
		return
	}
	spaceInDirectory := strings.ContainsAny(words[0], `/\`) && !strings.ContainsAny(filepath.Base(program), " \t")
	if spaceInDirectory && !programExists(a.Dir, words[0]) {
		return
	}
	f.Add(a.At.Key("command"), "there is no program %q, and no shell splits it into words; write the program and each argument apart, ['%s'], or ['sh', '-c', …]",
		program, strings.Join(slices.Concat(words, a.Command[1:]), "', '"))
}

// request returns the index of the request queue with a name. No name is the first.
func (c *loaded) request(name string) (int, error) {
	var names []string
	for i, q := range c.Requests {
		if name == "" || q.Is(name) {
			return i, nil
		}
		names = append(names, q.Name())
	}
	return 0, fmt.Errorf("%q is not a request queue; the config has %q%s", name, names, text.Suggest(name, names))
}

// checkQueueNames checks what refers to a request queue.
func checkQueueNames(f *strict.Faults, c *loaded) {
	check := func(at, name string) {
		if name != "" {
			_, err := c.request(name)
			f.Check(at, err)
		}
	}
	for _, t := range c.Work().Takers() {
		check(t.At.Key("from"), t.Route.From)
	}
	for _, w := range c.Webhooks {
		check(w.At.Key("queue"), w.Queue)
	}
}

// checkDaemon adds the faults that matter only to the run command.
func (in *invocation) checkDaemon(f *strict.Faults, c *loaded) {
	hasHooks := len(c.Webhooks) > 0
	if !in.receives(c) && !in.hasRecipes(c) && !hasHooks {
		f.Add("handlers", "is required unless there are recipes")
	}
	if (in.receives(c) || !in.hasRecipes(c) || hasHooks) && len(c.Requests) < 2 {
		f.Require(c.firstRequest().Key("queue"), c.Request.Present())
	}
	for _, t := range c.Work().Takers() {
		if t.Route.Response && !c.Response.Present() {
			f.Add(t.At.Key("response"), "needs a response queue")
		}
	}
	for _, q := range c.Requests {
		if q.Type == "pubsub" && q.Push == nil {
			f.Require(q.At.Key("subscription"), q.Subscription != "")
		}
	}
	if c.HTTP.Listen == "" && hasHooks {
		f.Add("http.listen", "is required to take webhooks")
	}
	if c.HTTP.Listen == "" && (c.Scheduler.Present() || slices.ContainsFunc(c.Requests, config.Queue.Pushed)) {
		f.Add("http.listen", "is required to take pushes")
	}
	if c.Store.IsDefault() {
		checkNeedsNamedStore(f, c)
	}
}

// firstRequest returns the path of the first request queue, whether or not it is given.
func (c *loaded) firstRequest() strict.Path {
	if len(c.Requests) == 0 {
		return "request"
	}
	return c.Request.At
}

// checkNeedsNamedStore refuses the default store, a local file, in a set-up whose disk is likely to be thrown away.
func checkNeedsNamedStore(f *strict.Faults, c *loaded) {
	const cure = "set it to a file on a disk that lasts, or choose another store.type"
	if c.Scheduler.Present() {
		f.Add("store.path", "is required with a scheduler, since the disk of an instance that scales to zero goes with it; %s", cure)
	}
	for _, h := range c.Handlers {
		leavesBroker := slices.ContainsFunc(c.Requests, func(q config.Queue) bool { return !q.InStore() && (h.From == "" || q.Is(h.From)) })
		key := "backlog"
		if h.Key != nil {
			key = "key"
		}
		if leavesBroker && (h.Key != nil || h.Backlog != "") {
			f.Add("store.path", "is required with %s, since the store then has the only copy of a message; %s", h.At.Key(key), cure)
		}
	}
}
