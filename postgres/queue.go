package postgres

import (
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/queue"
)

// Queue returns a durable queue in the store's database. A message of up to 16 MiB
// stays until it is acked, and is redelivered at most 15 s after its receiver dies.
func (s *Store) Queue(name string) queue.Queue {
	return storequeue.New(s, queue.Info{System: "postgres", Name: name}, storequeue.Lease)
}
