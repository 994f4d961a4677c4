package subscriber

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const (
	// A count whose message was settled elsewhere, or expired, falls due in this
	// queue of the store once no broker could deliver the message again.
	attemptsQueue = "attempts"
	attemptsKept  = 15 * 24 * time.Hour
)

// attempts is the stored count of one message's attempts.
type attempts struct {
	rt     *runner.Runner
	record store.Record

	NotBefore time.Time `json:"not_before,omitzero"`
	Cause     string    `json:"cause,omitempty"`
	ExitCode  int       `json:"exit_code,omitempty"`
}

func loadAttempts(ctx context.Context, rt *runner.Runner, queue, messageID string) (*attempts, error) {
	id := "attempts:" + text.Digest(queue, messageID)
	record, err := rt.Store.Lookup(ctx, id)
	if err != nil {
		return nil, err
	}
	a := &attempts{rt: rt, record: record}
	a.record.ID, a.record.Kind, a.record.Queue = id, attemptsQueue, attemptsQueue
	if record.Version == 0 {
		return a, nil
	}
	return a, json.Unmarshal(record.Data, a)
}

// begin counts an attempt before it is made, so that one that kills the process counts too.
func (a *attempts) begin(ctx context.Context) error {
	a.NotBefore, a.Cause, a.ExitCode = time.Time{}, "", 0
	return a.save(ctx, 1)
}

func (a *attempts) fail(ctx context.Context, failure error, delay time.Duration) error {
	a.ExitCode, _ = outcome.Explain(failure)
	a.NotBefore, a.Cause = time.Now().Add(delay), a.rt.Cause(failure)
	return a.save(ctx, 0)
}

// lastFailure returns what is known of how the last attempt ended.
func (a *attempts) lastFailure() error {
	cause := cmp.Or(a.Cause, fmt.Sprintf("the subscriber died during attempt %d", a.record.Attempts))
	return &ExitError{Code: cmp.Or(a.ExitCode, -1), Cause: errors.New(cause)}
}

func (a *attempts) save(ctx context.Context, more int) (err error) {
	a.record.Attempts += more
	if a.record.Data, err = json.Marshal(a); err != nil {
		return err
	}
	err = a.rt.Store.Write(ctx, store.Write{Record: a.record, After: attemptsKept + max(time.Until(a.NotBefore), 0)})
	a.record.Version++
	return err
}

// forget may fail, since sweepAttempts removes what is left.
func (a *attempts) forget(ctx context.Context) {
	_ = a.rt.Store.Write(ctx, store.Write{Op: store.Delete, Record: a.record})
}

func sweepAttempts(ctx context.Context, s *health.Store) {
	for wait := time.Minute; wake.Sleep(ctx, wait); {
		ask := store.Ask{Queue: attemptsQueue, Max: store.MaxBatch}
		claimed, _ := storeio.NewClaimer(s.Store).Claim(ctx, store.Claim{Prefix: attemptsQueue, Asks: []store.Ask{ask}, Lease: time.Hour})
		stale := claimed.Records
		writes := make([]store.Write, len(stale))
		for i, r := range stale {
			writes[i] = store.Write{Op: store.Delete, Record: r}
		}
		s.Store.Write(ctx, writes...) // what fails is due again in an hour
		if wait = time.Hour; len(stale) == store.MaxBatch {
			wait = 0
		}
	}
}
