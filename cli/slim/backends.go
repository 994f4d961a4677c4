package slim

import (
	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/cli/internal/backend"
	"github.com/subscriber/subscriber/store"
)

// backEnds are those that a config names. None is connected until it is used.
type backEnds struct {
	store     store.Store // nil if there is no state directory for the default one
	storeErr  error       // why there is no store
	storeFile string      // "" unless the store is a file

	requests  []subscriber.Queue // as the config lists them
	responses subscriber.Queue   // nil if absent
	alarm     backend.Alarm      // nil if absent
	options   []subscriber.Option
}

func (in *invocation) open() (*backEnds, error) {
	b := new(backEnds)
	in.openStore(b)
	for _, q := range in.config.queues() {
		q.Store = b.store
		q.Log = in.maskedLog()
		if q.Role == backend.Scheduler {
			b.alarm = in.linked.Alarm(q)
			in.closers = append(in.closers, b.alarm)
		} else if err := in.openQueue(b, q); err != nil {
			return nil, err
		}
	}
	if in.config.DeadLetter.Discard {
		b.options = append(b.options, subscriber.WithDiscard())
	}
	return b, nil
}

func (in *invocation) openStore(b *backEnds) {
	c := in.config.Store
	if c.Kind() == "sqlite" {
		b.storeFile, b.storeErr = in.storePath()
		c.Path = b.storeFile
	}
	switch {
	case b.storeErr != nil:
		return
	case c.Type == "memory":
		b.store = new(store.Memory)
	default:
		b.store = in.linked.Stores[c.Kind()](c)
	}
	in.closers = append(in.closers, b.store)
	b.options = append(b.options, subscriber.WithStore(b.store))
}

func (in *invocation) openQueue(b *backEnds, named backend.Queue) error {
	if !named.Config.Present() {
		return nil
	}
	if named.Config.InStore() && b.storeErr != nil {
		return b.storeErr
	}
	q, err := in.linked.Queues[named.Config.Kind()].Open(named)
	if err != nil {
		return err
	}
	in.closers = append(in.closers, q)
	b.options = append(b.options, subscriber.WithCallRate(q, subscriber.Rate(named.Config.Rate)))
	switch named.Role {
	case backend.Request:
		b.requests = append(b.requests, q)
		if interval := named.Config.PollingInterval; interval > 0 {
			b.options = append(b.options, subscriber.WithPollingInterval(interval, q))
		}
	case backend.Response:
		b.responses = q
		b.options = append(b.options, subscriber.WithResponseQueue(q))
	case backend.DeadLetter:
		b.options = append(b.options, subscriber.WithDeadLetterQueue(q))
	}
	return nil
}

func (b *backEnds) letters() subscriber.DeadLetters {
	letters := subscriber.DeadLetters{Store: b.store, Responses: b.responses, Options: b.options}
	if len(b.requests) > 0 {
		letters.Requests = b.requests[0]
		letters.Others = b.requests[1:]
	}
	return letters
}
