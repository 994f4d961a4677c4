package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/subscriber/subscriber/store"
)

// checkHandlers reports every fault that would keep a handler from working.
func (s *Subscriber) checkHandlers(ctx context.Context) error {
	if slices.Contains(s.requests, nil) {
		return errNoRequestQueue
	}
	var errs []error
	if len(s.handlers) == 0 {
		errs = append(errs, errors.New("there are no handlers"))
	}
	for _, h := range s.handlers {
		if err := s.checkHandler(ctx, h); err != nil {
			errs = append(errs, fmt.Errorf("handler %q: %w", h.name, err))
		}
	}
	return errors.Join(errs...)
}

func (s *Subscriber) checkHandler(ctx context.Context, h *handler) error {
	f, isFunc := h.work.(HandlerFunc)
	isFrom := func(info QueueInfo) bool { return info.Name == h.from }
	switch {
	case h.name == "":
		return errors.New("it has no name")
	case h.work == nil || isFunc && f == nil:
		return errors.New("it is nil")
	case h.limit < 0 || h.timeout < 0 || h.rate < 0:
		return errors.New("its concurrency, timeout and rate cannot be negative")
	case h.retry != nil && h.retry.Check() != nil:
		return h.retry.Check()
	case h.from != "" && !slices.ContainsFunc(s.Queues(), isFrom):
		return fmt.Errorf("it takes messages from %q, which is not among the request queues: %s", h.from, s.queueNames())
	case h.respond && s.runner.Responses == nil:
		return errors.New("it responds, but there is no response queue; use WithResponseQueue")
	case h.retry != nil && s.runner.Store == nil:
		return errors.New("it retries, but there is no store to count attempts in; use WithStore")
	case h.backlog && h.blocking:
		return errors.New("it is blocking, so it can have neither a key nor a backlog in the store")
	case h.backlog && s.runner.Store == nil:
		return errors.New("it has a key or a backlog, but there is no store to keep its messages in; use WithStore")
	}
	if c, ok := h.work.(Checker); ok {
		return c.Check(ctx)
	}
	return nil
}

// checkBackEnds reports queues and a store that cannot work together, or that refuse us.
func (s *Subscriber) checkBackEnds(ctx context.Context) error {
	_, volatile := s.runner.Settings.Store.(*store.Memory)
	names := map[string]bool{}
	for _, info := range s.Queues() {
		if volatile && !info.Volatile {
			return errors.New("a memory store would lose the dead letters of a durable queue")
		}
		if names[info.Name] {
			return fmt.Errorf("two request queues are named %q", info.Name)
		}
		names[info.Name] = true
	}
	needsStore := func(h *handler) bool { return h.retry != nil || h.backlog }
	if slices.ContainsFunc(s.handlers, needsStore) {
		bounded, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		if _, err := s.runner.Settings.Store.Peek(bounded, "probe"); errors.Is(err, ErrRefused) {
			return err
		}
	}
	return s.runner.Check(ctx)
}
