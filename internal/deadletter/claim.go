package deadletter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const (
	// claimLength is how long the letters of a resender that died stay its own.
	claimLength = queueclient.Timeout + 5*time.Second
	// A claim that is older than this is renewed before a send, so that it outlasts the send.
	claimFresh = 2 * time.Second
	// claimPoll is how often to look whether another's claim has ended.
	claimPoll = 100 * time.Millisecond
	// settleTimeout is how long the store may take to remove letters that were sent.
	settleTimeout = 30 * time.Second
)

// A Ref names one death of a message, and has what is needed to plan its resend.
type Ref struct {
	id     string // of its record
	time   time.Time
	reason Reason
	weight int
}

// Ref returns the reference to the letter.
func (s Summary) Ref() Ref {
	return Ref{id: idPrefix + s.Letter.ID, time: s.Letter.Time, reason: s.Letter.Reason, weight: s.weight}
}

type reader func(ctx context.Context, ids ...string) ([]store.Record, error)

// nextFree reads the records of refs up to the first that another resender
// holds. It waits while that is the first of all, which keeps overlapping
// resends in order. Letters that are gone have Version 0.
func nextFree(ctx context.Context, s store.Store, read reader, refs []Ref) ([]store.Record, error) {
	ids := make([]string, len(refs))
	for i, ref := range refs {
		ids[i] = ref.id
	}
	for {
		records, err := read(ctx, ids...)
		if err != nil {
			return nil, err
		}
		for i, ref := range refs {
			if !records[i].Changed.Equal(ref.time) { // the message was resent, and has died again
				records[i] = store.Record{}
			}
		}
		free, err := countFree(ctx, s, records)
		if err != nil || free > 0 {
			return records[:free], err
		}
		if err := awaitRelease(ctx, s, ids[0]); err != nil {
			return nil, err
		}
	}
}

// countFree returns how many records come before the first with a live claim.
func countFree(ctx context.Context, s store.Store, records []store.Record) (int, error) {
	if !slices.ContainsFunc(records, func(r store.Record) bool { return r.Holder != "" }) {
		return len(records), nil
	}
	now, err := storeio.Now(ctx, s)
	if err != nil {
		return 0, err
	}
	for i, r := range records {
		// A claim that seems to last far longer than any does was made before the clock was set back.
		if r.Holder != "" && r.Due.After(now) && r.Due.Before(now.Add(2*claimLength)) {
			return i, nil
		}
	}
	return len(records), nil
}

func awaitRelease(ctx context.Context, s store.Store, id string) error {
	for wake.Sleep(ctx, claimPoll) {
		records, err := s.Peek(ctx, id)
		if err != nil {
			return err
		}
		if free, err := countFree(ctx, s, records); err != nil || free > 0 {
			return err
		}
	}
	return context.Cause(ctx)
}

// A claim is a lease on letters, which stay listed. Nobody else resends or purges them until it ends.
type claim struct {
	store   store.Store
	holder  string
	records []store.Record
	written time.Time // before the last write of the lease began
}

// claimInOrder claims records up to the first that has changed.
func claimInOrder(ctx context.Context, s store.Store, records []store.Record) (*claim, error) {
	c := &claim{store: s, holder: rand.Text(), records: records}
	return c, c.write(ctx)
}

// keep makes sure that the claim outlasts a call to a queue. The claim shrinks if another has taken a letter over.
func (c *claim) keep(ctx context.Context) error {
	if time.Since(c.written) < claimFresh {
		return nil
	}
	return c.write(ctx)
}

// write takes the lease. It is a Put even for a renewal, since the new version
// is what defeats a resender that has just seen the old lease end.
func (c *claim) write(ctx context.Context) error {
	c.written = time.Now()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queueclient.Timeout)
	defer cancel()
	writes := make([]store.Write, len(c.records))
	for i, r := range c.records {
		writes[i] = leaseWrite(r, c.holder)
	}
	var held []store.Record
	var outOfOrder []store.Record // leased, but behind a letter that was not
	var failure error
	for i, err := range c.store.Write(ctx, writes...) {
		r := c.records[i]
		r.Version++
		switch {
		case err == nil && len(held) == i:
			held = append(held, r)
		case err == nil:
			outOfOrder = append(outOfOrder, r)
		case !errors.Is(err, store.ErrConflict):
			failure = err
		}
	}
	c.records = held
	c.release(ctx, outOfOrder)
	return failure
}

func leaseWrite(r store.Record, holder string) store.Write {
	return store.Write{Record: store.Record{ID: r.ID, Version: r.Version, State: state, Attempts: r.Attempts, Holder: holder}, After: claimLength}
}

// release ends the claim on letters that were not sent. If that fails, it ends by itself.
func (c *claim) release(ctx context.Context, records []store.Record) {
	if len(records) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queueclient.Timeout)
	defer cancel()
	writes := make([]store.Write, len(records))
	for i, r := range records {
		writes[i] = leaseWrite(r, "")
	}
	c.store.Write(ctx, writes...)
}

// remove deletes letters that were sent. It outlasts ctx and a hiccup of the store, since a letter that stays is sent twice.
func (c *claim) remove(ctx context.Context, records []store.Record) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
	defer cancel()
	writes := storeio.Deletions(records)
	for try := 1; len(writes) > 0; try++ {
		var left []store.Write
		var failure error
		for i, err := range c.store.Write(ctx, writes...) {
			if err != nil && !errors.Is(err, store.ErrConflict) {
				left = append(left, writes[i])
				failure = err
			}
		}
		if failure != nil && !wake.Sleep(ctx, retry.Calls.Delay(try)) {
			return fmt.Errorf("%d dead letters were sent but are still listed, from %s on: %w", len(left), left[0].ID, failure)
		}
		writes = left
	}
	return nil
}
