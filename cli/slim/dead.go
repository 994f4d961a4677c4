package slim

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/deadlist"
	"github.com/subscriber/subscriber/internal/text"
)

func (in *invocation) deadFilter() deadlist.Filter {
	f := in.flags
	return deadlist.Filter{Handler: f.handler, Reason: subscriber.Reason(f.reason), Cause: f.cause, Search: f.search, Queue: f.queue, Foreign: f.anyQueue}
}

func (in *invocation) openDead(ctx context.Context, omit ...[]string) (deadlist.List, error) {
	if err := in.deadFilter().Check(); err != nil {
		return deadlist.List{}, usageError{err}
	}
	b, engine, err := in.openExisting(ctx, omit...)
	if err != nil {
		return deadlist.List{}, err
	}
	return deadlist.List{Letters: b.letters(), Runs: engine}, nil
}

func (in *invocation) deadList(ctx context.Context) error {
	list, err := in.openDead(ctx, forReading)
	if err != nil {
		return err
	}
	entries := list.All
	if in.flags.json {
		entries = list.Whole
	}
	heading := []string{"ID", "KIND", "TIME", "QUEUE", "HANDLER", "REASON", "CAUSE"}
	return printList(in, entries(ctx, in.deadFilter()), heading, func(e deadlist.Entry) []string {
		return []string{e.ID, e.Kind, stamp(e.Time), e.Queue, e.Handler, string(e.Reason), brief(e.Cause)}
	})
}

func (in *invocation) deadShow(ctx context.Context) error {
	list, err := in.openDead(ctx, forReading)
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
	t := text.NewTable(in.app.Stdout)
	for _, f := range [][2]string{
		{"ID", e.ID}, {"Kind", e.Kind}, {"Time", stamp(e.Time)}, {"Handler", e.Handler}, {"Step", e.Step}, {"Queue", e.Queue},
		{"Message ID", e.MessageID}, {"Attempts", strconv.Itoa(e.Attempts)}, {"Reason", string(e.Reason)}, {"Cause", e.Cause},
	} {
		t.Field(f[0], f[1])
	}
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		t.Row("Header", name+"="+in.masker().Named(name, e.Headers[name]))
	}
	t.Field("Encoding", e.Encoding)
	t.Field("Body", *e.Body)
	return t.Flush()
}

func (in *invocation) deadResend(ctx context.Context) error {
	return in.resolve(ctx, deadlist.Resend, actions, []string{"handlers", "schedules"})
}

func (in *invocation) deadPurge(ctx context.Context) error {
	return in.resolve(ctx, deadlist.Purge, actions, credentials, []string{"handlers", "schedules"})
}

func (in *invocation) resolve(ctx context.Context, action deadlist.Action, omit ...[]string) error {
	f := in.flags
	inBulk := f.all || strings.TrimSpace(f.handler+f.reason+f.cause+f.search+f.queue) != ""
	if inBulk == (len(in.args) > 0) {
		return usagef("give either IDs, or --all or a filter: --handler, --reason, --cause, --search, --queue")
	}
	list, err := in.openDead(ctx, omit...)
	if err != nil {
		return err
	}
	if !inBulk {
		return in.eachID(action.Past(), func(id string) error { return list.Do(ctx, action, id) })
	}
	result, err := list.DoAll(ctx, action, in.deadFilter())
	if result.Foreign > 0 {
		in.notef("left %d that belong to other queues or recipes than this config's; --any-queue takes them too", result.Foreign)
	}
	return errors.Join(err, in.say(action.Past(), result.Done))
}
