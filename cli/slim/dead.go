package slim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/deadlist"
	"github.com/subscriber/subscriber/recipe"
)

// openState opens what the commands on dead letters and runs need. The store may be missing.
func (in *invocation) openState(ctx context.Context, omit ...[]string) (*backEnds, *recipe.Engine, error) {
	if err := in.load(ctx, nil, slices.Concat(serving, slices.Concat(omit...))...); err != nil {
		return nil, nil, err
	}
	if in.config.Store.Type == "memory" {
		return nil, nil, errors.New("store.type is memory, which no other process can see; use try, or the HTTP routes")
	}
	b, err := in.open()
	if err != nil {
		return nil, nil, err
	}
	return b, in.engineOn(in.config, b, in.options(in.config)), b.storeErr
}

// openExisting is openState for a store that must be there.
func (in *invocation) openExisting(ctx context.Context, omit ...[]string) (*backEnds, *recipe.Engine, error) {
	b, engine, err := in.openState(ctx, omit...)
	if err != nil {
		return nil, nil, err
	}
	return b, engine, b.requireStore(ctx)
}

// What the commands that only read the store omit, and those that change runs.
var (
	forReading = slices.Concat(allWork, credentials, []string{"response", "scheduler"})
	forRuns    = slices.Concat(actions, credentials, []string{"handlers", "response"})
)

func (in *invocation) openDead(ctx context.Context, omit ...[]string) (deadlist.List, deadlist.Filter, error) {
	f := deadlist.Filter{Handler: in.flags.handler, Reason: subscriber.Reason(in.flags.reason), Cause: in.flags.cause}
	b, engine, err := in.openExisting(ctx, omit...)
	if err != nil {
		return deadlist.List{}, f, err
	}
	return deadlist.List{Letters: b.letters(), Runs: engine}, f, nil
}

func (in *invocation) deadList(ctx context.Context) error {
	list, filter, err := in.openDead(ctx, forReading)
	if err != nil {
		return err
	}
	return printList(in, list.All(ctx, filter), []string{"ID", "KIND", "TIME", "HANDLER", "REASON", "CAUSE"}, func(e deadlist.Entry) []string {
		return []string{e.ID, e.Kind, stamp(e.Time), e.Handler, string(e.Reason), brief(e.Cause)}
	})
}

func (in *invocation) deadShow(ctx context.Context) error {
	list, _, err := in.openDead(ctx, forReading)
	if err != nil {
		return err
	}
	e, err := list.Get(ctx, in.args[0])
	if err != nil {
		return err
	}
	if in.flags.json {
		return in.printJSON(e)
	}
	t := newTable(in.app.Stdout)
	for _, f := range [][2]string{
		{"ID", e.ID}, {"Kind", e.Kind}, {"Time", stamp(e.Time)}, {"Handler", e.Handler}, {"Step", e.Step}, {"Queue", e.Queue},
		{"Message ID", e.MessageID}, {"Attempts", strconv.Itoa(e.Attempts)}, {"Reason", string(e.Reason)}, {"Cause", e.Cause},
	} {
		t.field(f[0], f[1])
	}
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		t.row("Header", name+"="+in.masker().Named(name, e.Headers[name]))
	}
	t.field("Encoding", e.Encoding)
	t.field("Body", *e.Body)
	return t.Flush()
}

func (in *invocation) deadResend(ctx context.Context) error {
	return in.resolve(ctx, deadlist.Resend, "resent", actions, []string{"handlers"})
}

func (in *invocation) deadPurge(ctx context.Context) error {
	return in.resolve(ctx, deadlist.Purge, "purged", actions, credentials, []string{"handlers"})
}

func (in *invocation) resolve(ctx context.Context, action deadlist.Action, done string, omit ...[]string) error {
	if filtered := in.flags.all || in.flags.handler+in.flags.reason+in.flags.cause != ""; filtered == (len(in.args) > 0) {
		return usagef("give either IDs, or --all, --handler, --reason or --cause")
	}
	list, filter, err := in.openDead(ctx, omit...)
	if err != nil {
		return err
	}
	if len(in.args) > 0 {
		return in.eachID(done, func(id string) error { return list.Do(ctx, action, id) })
	}
	n, err := list.DoAll(ctx, action, filter)
	_, printErr := fmt.Fprintln(in.app.Stdout, done, n)
	return errors.Join(err, printErr)
}

// eachID goes on after a failure, and says what became of each operand.
func (in *invocation) eachID(done string, do func(id string) error) (errs error) {
	for _, id := range in.args {
		err := do(id)
		if err == nil {
			_, err = fmt.Fprintln(in.app.Stdout, done, id)
		}
		errs = errors.Join(errs, err)
	}
	return errs
}
