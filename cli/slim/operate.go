package slim

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/pause"
	"github.com/subscriber/subscriber/internal/status"
	"github.com/subscriber/subscriber/internal/text"
)

func (in *invocation) status(ctx context.Context) error {
	b, engine, err := in.openExisting(ctx, actions, credentials, []string{"response", "scheduler"})
	if err != nil {
		return err
	}
	report := status.Source{Store: b.store, Place: storePlace(in.config.Store, b.storeFile), Queues: b.requests, Engine: engine}.Read(ctx)
	if in.flags.json {
		err = in.printJSON(report)
	} else {
		err = report.WriteText(in.app.Stdout)
	}
	if len(report.Problems) > 0 {
		err = errors.Join(err, fmt.Errorf("some parts could not be read: %s", strings.Join(report.Problems, "; ")))
	}
	return err
}

// storePlace says where a store is, without its credentials.
func storePlace(c config.Store, file string) string {
	switch c.Type {
	case "postgres":
		u, err := url.Parse(c.URL)
		if err != nil || u.Scheme == "" {
			return "postgres"
		}
		return u.Scheme + "://" + u.Host + u.Path
	case "firestore":
		return strings.Join(strings.Fields("firestore "+c.Project+" "+c.Database+" "+c.Collection), " ")
	}
	return absolute(file)
}

func (in *invocation) pause(ctx context.Context) error {
	b, engine, err := in.openExisting(ctx, forPauses)
	if err != nil {
		return err
	}
	name := in.args[0]
	if err := in.checkPausable(name); err != nil {
		return err
	}
	paused, err := pause.Read(ctx, b.store)
	if err != nil {
		return err
	}
	if paused.Has(name) {
		return in.say(name, "is already paused")
	}
	if err := engine.Pause(ctx, name); err != nil {
		return err
	}
	return in.say("paused", name)
}

func (in *invocation) resume(ctx context.Context) error {
	b, engine, err := in.openExisting(ctx, forPauses)
	if err != nil {
		return err
	}
	name := in.args[0]
	paused, err := pause.Read(ctx, b.store)
	if err != nil {
		return err
	}
	if !paused.Has(name) {
		if err := in.checkPausable(name); err != nil {
			return err
		}
		return in.say(name, "is not paused")
	}
	if err := engine.Resume(ctx, name); err != nil {
		return err
	}
	return in.say("resumed", name)
}

// checkPausable refuses a mistyped name, which would leave the real one running.
func (in *invocation) checkPausable(name string) error {
	names := in.recipeNames(in.config)
	for _, h := range in.config.Handlers {
		names = append(names, h.Name)
	}
	for _, s := range in.config.Schedules {
		names = append(names, s.Name)
	}
	switch {
	case slices.Contains(names, name):
		return nil
	case in.app.Handlers != nil:
		in.notef("The config has no %q, so it is taken as the name of one of the program's own handlers.", name)
		return nil
	}
	return fmt.Errorf("the config has no handler, recipe or schedule %q%s", name, text.Suggest(name, names))
}
