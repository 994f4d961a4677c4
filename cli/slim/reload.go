package slim

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/wake"
)

// reloadTimeout bounds the functions that a config calls, so that one that hangs does not block later reloads.
const reloadTimeout = time.Minute

func (d *daemon) reloadUntilStopped() {
	for {
		select {
		case <-d.stopping.Done():
			return
		case <-d.in.hangUps:
		}
		if err := d.reload(); err != nil {
			d.in.maskedLog().Error("the config was not reloaded, and the old one stays", "error", err)
		} else {
			d.in.log.Info("reloaded the config", "path", d.in.flags.configPath)
		}
	}
}

// reload starts a new generation. The old one's engine finishes the steps that it has in hand.
func (d *daemon) reload() error {
	ctx, cancel := context.WithTimeout(d.stopping, reloadTimeout)
	defer cancel()
	in, old := d.in, d.current.Load()
	if err := in.env.apply(); err != nil {
		return err
	}
	c, err := in.read(ctx, in.checkDaemon)
	if err != nil {
		return err
	}
	if keys := changesNeedingRestart(old.config, c); keys != nil {
		return fmt.Errorf("a change of %s needs a restart", strings.Join(keys, " and "))
	}
	next, err := d.newGeneration(ctx, c, old)
	if err != nil {
		return fmt.Errorf("%s", c.masker.Text(err.Error()))
	}
	in.config = c
	old.retire()
	d.start(next, old)
	next.awaitReady()
	d.current.Store(next)
	return nil
}

// awaitReady gives the engine a moment to start, so that /readyz does not fail for it.
func (g *generation) awaitReady() {
	ctx, cancel := context.WithTimeout(g.running, time.Second)
	defer cancel()
	for g.hasRecipes && g.engine.Ready(ctx) != nil {
		if !wake.Sleep(ctx, 5*time.Millisecond) {
			return
		}
	}
}

// changesNeedingRestart returns the changed keys among those that the open back ends were made of.
func changesNeedingRestart(old, next *loaded) (keys []string) {
	compare := func(key string, before, after any) {
		if !reflect.DeepEqual(before, after) {
			keys = append(keys, key)
		}
	}
	compare("request", withoutPaths(old.Requests...), withoutPaths(next.Requests...))
	compare("response", withoutPaths(old.Response), withoutPaths(next.Response))
	compare("dead_letter", withoutPaths(old.DeadLetter.Target), withoutPaths(next.DeadLetter.Target))
	compare("dead_letter.discard", old.DeadLetter.Discard, next.DeadLetter.Discard)
	compare("scheduler", withoutPaths(old.Scheduler), withoutPaths(next.Scheduler))
	compare("simplemq", old.SimpleMQ, next.SimpleMQ)
	compare("store", old.Store, next.Store)
	compare("http", old.HTTP, next.HTTP)
	compare("shutdown_timeout", old.ShutdownTimeout, next.ShutdownTimeout)
	return keys
}

func withoutPaths(queues ...config.Queue) (stripped []config.Queue) {
	for _, q := range queues {
		q.At = ""
		stripped = append(stripped, q)
	}
	return stripped
}
