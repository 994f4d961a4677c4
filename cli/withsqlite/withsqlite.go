// Package withsqlite gives a slim.App the default store, and the queue type sqlite.
package withsqlite

import (
	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/cli/internal/backend"
	"github.com/subscriber/subscriber/cli/slim"
	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
)

// BackEnd returns the value to pass to [slim.App.Main].
func BackEnd() slim.BackEnd {
	return slim.BackEnd{
		Stores:     map[string]func(config.Store) store.Store{"sqlite": openStore},
		Queues:     map[string]backend.QueueType{"sqlite": {Open: openQueue}},
		Unfinished: sqlite.Unfinished,
	}
}

func openStore(c config.Store) store.Store { return sqlite.New(c.Path) }

func openQueue(q backend.Queue) (subscriber.Queue, error) {
	return q.Store.(*sqlite.Store).Queue(q.Config.Queue), nil
}
