// Package attempts counts the attempts at a message in a store, so that the
// count survives a restart and is shared between processes.
package attempts

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const (
	// kept outlasts the 31 days for which Pub/Sub and Cloud Tasks can keep a message.
	kept = 35 * 24 * time.Hour
	// Grace is how long to wait for news of an attempt that has not reported its end. Its
	// process may be alive, and only have been cut off from the store as we were.
	Grace = 3 * time.Second
)

// A Count is one process's view of the attempts at one message. Its methods
// wait out an outage of the store, until their context ends.
type Count struct {
	Store     *health.Store
	Policy    retry.Policy
	Queue     string
	MessageID string
	// Deliveries is how often a queue in a store has handed the message over for
	// an attempt, this time included. It is 0 for other queues, and once an attempt has begun.
	Deliveries int

	record store.Record // as last read or written
	begun  bool         // record shows whether the current attempt was counted
	token  string       // names the current attempt in the record, so that we know our own writes
}

// state is the data of a count's record.
type state struct {
	By      string `json:"by,omitempty"`      // the token of the latest attempt
	Running bool   `json:"running,omitempty"` // that attempt has not reported its end

	NotBefore time.Time `json:"not_before,omitzero"`
	Cause     string    `json:"cause,omitempty"`
	ExitCode  int       `json:"exit_code,omitempty"`

	attempts int
}

// A Start says whether an attempt may be made now. If all but Attempt is zero, it may, and is counted.
type Start struct {
	Attempt int // the one to make, or else the last one made
	// Wait is the rest of the backoff.
	Wait time.Duration
	// Unreported means that an earlier attempt has not reported its end. Ask again after [Grace].
	Unreported bool
	// Exhausted is how the last allowed attempt failed.
	Exhausted error
}

// byDelivery reports whether the message's own record counts this attempt, so that
// one that succeeds costs no write. After a crash, a delivery counts even if the message
// was only waiting for a slot. So it must not be the only attempt that the policy allows.
func (c *Count) byDelivery() bool { return c.Deliveries == 1 && c.Policy.Allows(2) }

// Begin counts an attempt before it is made, so that one that kills the process
// counts too. waited says that Grace has passed since Begin said Unreported.
// The end of taking also ends its wait for the store.
func (c *Count) Begin(ctx, taking context.Context, waited bool) (start Start, err error) {
	if c.byDelivery() {
		return Start{Attempt: 1}, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A message that starts just as a shutdown begins should still be counted, and run.
	defer context.AfterFunc(taking, func() {
		wake.Sleep(ctx, time.Second)
		cancel()
	})()
	c.token = rand.Text()
	err = c.update(ctx, c.Deliveries > 1 || c.record.Version > 0, func(s *state, found bool) bool {
		if !found && c.Deliveries > 1 && c.Policy.Allows(2) { // the first delivery counted as an attempt, and never reported its end
			s.attempts = 1
			s.Running = true
		}
		start = Start{Attempt: s.attempts}
		switch wait := time.Until(s.NotBefore); {
		case s.By == c.token:
		case s.Running && !waited:
			start.Unreported = true
		case !c.Policy.Allows(s.attempts + 1):
			start.Exhausted = s.lastFailure()
		case wait > 0:
			start.Wait = wait
		default:
			*s = state{By: c.token, Running: true, attempts: s.attempts + 1}
			start.Attempt = s.attempts
			return true
		}
		return false
	})
	c.begun = err == nil
	if !start.Unreported {
		c.Deliveries = 0
	}
	return start, err
}

// Fail records how the attempt ended, and how long it is until the next.
func (c *Count) Fail(ctx context.Context, cause string, exitCode int, delay time.Duration) error {
	return c.end(ctx, func(s *state) {
		s.Cause = cause
		s.ExitCode = exitCode
		s.NotBefore = time.Now().Add(delay)
	})
}

// Refund takes back an attempt that ended, or never began, through no fault of the handler.
func (c *Count) Refund(ctx context.Context) error {
	return c.end(ctx, func(s *state) { s.attempts-- })
}

// end reports the end of the current attempt, once, if there is one.
func (c *Count) end(ctx context.Context, report func(*state)) error {
	unwritten := c.byDelivery()
	if unwritten {
		c.Deliveries = 0
		c.token = rand.Text()
	}
	if c.token == "" {
		return nil
	}
	return c.update(ctx, !unwritten && !c.begun, func(s *state, _ bool) bool {
		if unwritten && s.By != c.token && !s.Running {
			*s = state{By: c.token, Running: true, attempts: s.attempts + 1}
		}
		if s.By != c.token || !s.Running {
			return false
		}
		s.Running = false
		report(s)
		return true
	})
}

// Stored reports whether the count has a record, which Forget must remove.
func (c *Count) Stored() bool { return c.record.Version > 0 }

// Forget removes the count of a message that has left its queue. If that fails, the count is swept later.
func (c *Count) Forget(ctx context.Context) {
	if c.Stored() {
		_ = c.Store.Write(ctx, store.Write{Op: store.Delete, Record: c.record})
	}
}

// update stores what change makes of the state, if it reports true, and starts
// over if the record has changed. Unless read is set, it first assumes that it has not.
func (c *Count) update(ctx context.Context, read bool, change func(s *state, found bool) bool) error {
	c.record.ID = "attempts:" + text.Digest(c.Queue, c.MessageID)
	return health.Outlast(ctx, func() error {
		for {
			err := c.tryUpdate(ctx, read, change)
			read = true
			if !errors.Is(err, store.ErrConflict) {
				return err
			}
		}
	})
}

func (c *Count) tryUpdate(ctx context.Context, read bool, change func(s *state, found bool) bool) error {
	if read {
		current, err := c.Store.Lookup(ctx, c.record.ID)
		if err != nil {
			return err
		}
		current.ID = c.record.ID
		c.record = current
	}
	s := state{attempts: c.record.Attempts}
	_ = json.Unmarshal(c.record.Data, &s) // without readable data the count still holds
	if !change(&s, c.record.Version > 0) {
		return nil
	}
	next := store.Record{ID: c.record.ID, Version: c.record.Version, Kind: "attempts", Queue: storeio.Expiring, Attempts: s.attempts}
	next.Data, _ = json.Marshal(s) // strings, numbers and a near time always encode
	err := c.Store.Write(ctx, store.Write{Record: next, After: min(kept+max(time.Until(s.NotBefore), 0), store.MaxDelay)})
	if err == nil {
		next.Version++
		c.record = next
	}
	return err
}

// lastFailure returns what is known of how the last attempt ended.
func (s *state) lastFailure() error {
	cause := cmp.Or(s.Cause, fmt.Sprintf("the subscriber died during attempt %d", s.attempts))
	return &outcome.ExitError{Code: cmp.Or(s.ExitCode, -1), Cause: errors.New(cause)}
}
