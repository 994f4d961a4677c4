package backlog

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"time"

	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/lease"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

const (
	turnLease = 5 * time.Second
	turnPoll  = 500 * time.Millisecond
)

// A Turn is the right to receive from a request queue that has keys. If two processes
// received at once, a key's later message could reach the store before an earlier one.
type Turn struct {
	// Receiver names this turn's leases on a request queue in the store. A turn
	// that was not ended properly passes its name on, so that its messages can be found.
	Receiver string

	store *health.Store
	lease lease.Lease

	lock   wake.Lock // held across calls to the store, and guards the rest
	record store.Record
	state  turnState
}

// turnState is the data of the turn's record. It is empty after a turn that was ended properly.
type turnState struct {
	Process  string `json:"process,omitempty"`
	Receiver string `json:"receiver,omitempty"`
	// Hides is for how long the request queue hides a message whose receiver has died.
	Hides time.Duration `json:"hides,omitempty"`
}

// AwaitTurn returns the turn, or nil once ctx ends. It calls taken whenever it finds that another
// process has it. If that one died, AwaitTurn also waits until its messages are back on the queue.
func (b *Backlog) AwaitTurn(ctx context.Context, taken func()) *Turn {
	for {
		if t := b.tryTurn(ctx, taken); t != nil {
			if t.sleep(ctx, time.Until(b.hiddenUntil)) {
				return t
			}
			t.Abandon()
		}
		if !wake.Sleep(ctx, turnPoll) {
			return nil
		}
	}
}

func (t *Turn) sleep(ctx context.Context, d time.Duration) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.lease.Context(), cancel)()
	return wake.Sleep(ctx, d)
}

func (b *Backlog) tryTurn(ctx context.Context, taken func()) *Turn {
	name := "turn:" + b.prefix
	before, err := b.store.Lookup(ctx, name)
	if err != nil {
		return nil
	}
	if before.Version == 0 { // if this fails, so does the claim
		_ = b.store.Write(ctx, store.Write{Record: store.Record{ID: name, Kind: "turn", Queue: name}})
	}
	var previous turnState
	_ = json.Unmarshal(before.Data, &previous) // no data is a turn that was ended properly
	ours := previous.Process == b.presence.record.ID
	claim := store.Claim{Prefix: name, Lease: turnLease, Asks: []store.Ask{{Queue: name, Max: 1}}}
	start := time.Now()
	claimed, err := storeio.NewClaimer(b.store.Store).Claim(ctx, claim)
	if err != nil {
		b.store.ReportFailure(ctx, start, err)
		return nil
	}
	if len(claimed.Records) == 0 {
		if !ours {
			taken()
		}
		return nil
	}

	t := &Turn{store: b.store, lock: wake.NewLock(), record: claimed.Records[0]}
	_ = json.Unmarshal(t.record.Data, &t.state)
	if t.state.Process != b.presence.record.ID && t.state.Hides > 0 {
		// The dead process may have renewed its messages for as long as it renewed the turn.
		b.hiddenUntil = time.Now().Add(min(before.Due.Sub(claimed.Now), 0) + t.state.Hides)
	}
	t.state.Process = b.presence.record.ID
	if t.state.Receiver == "" {
		t.state.Receiver = rand.Text()
	}
	t.Receiver = t.state.Receiver
	if t.save(ctx, t.state) != nil {
		return nil
	}
	t.lease.Start(context.WithoutCancel(ctx), lease.Terms{Length: max(turnLease-time.Since(start), time.Millisecond), Renew: t.renew})
	return t
}

func (t *Turn) save(ctx context.Context, state turnState) error {
	w := store.Write{Op: store.Patch, Record: t.record}
	w.Data, _ = json.Marshal(state) // strings and numbers always encode
	err := t.store.Write(ctx, w)
	if err == nil {
		t.record.Version++
		t.state = state
	}
	return err
}

func (t *Turn) renew(ctx context.Context) (time.Duration, error) {
	t.lock.Lock()
	defer t.lock.Unlock()
	start := time.Now()
	err := t.store.Write(ctx, store.Write{Op: store.Renew, Record: t.record, After: turnLease})
	if errors.Is(err, store.ErrConflict) {
		err = queue.ErrLeaseLost
	}
	return turnLease - time.Since(start), err
}

// Lost is closed when the turn has been lost.
func (t *Turn) Lost() <-chan struct{} { return t.lease.Context().Done() }

// NoteLease records for how long the request queue hides a received message, for the next turn's sake.
func (t *Turn) NoteLease(ctx context.Context, length time.Duration) {
	t.lock.Lock()
	defer t.lock.Unlock()
	if state := t.state; length > state.Hides {
		state.Hides = length.Truncate(time.Second) + time.Second
		_ = t.save(ctx, state) // the next batch tries again
	}
}

// End passes the turn on at once. Every message with a key that it received must be in the backlog.
func (t *Turn) End(ctx context.Context) {
	t.lease.Stop()
	t.lock.Lock()
	defer t.lock.Unlock()
	w := store.Write{Record: t.record}
	w.Holder = ""
	w.Data = []byte("{}")
	_ = t.store.Write(ctx, w) // or else it lapses
}

// Abandon lets the turn lapse, as if this process had died.
func (t *Turn) Abandon() { t.lease.Stop() }
