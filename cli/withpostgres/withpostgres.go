// Package withpostgres gives a slim.App the store type and the queue type postgres.
package withpostgres

import (
	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/cli/internal/backend"
	"github.com/subscriber/subscriber/cli/slim"
	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/store"
)

// BackEnd returns the value to pass to [slim.App.Main].
func BackEnd() slim.BackEnd {
	return slim.BackEnd{
		Stores: map[string]func(config.Store) store.Store{"postgres": openStore},
		Queues: map[string]backend.QueueType{"postgres": {Open: openQueue}},
	}
}

func openStore(c config.Store) store.Store { return postgres.New(c.URL) }

func openQueue(q backend.Queue) (subscriber.Queue, error) {
	return q.Store.(*postgres.Store).Queue(q.Config.Queue), nil
}
