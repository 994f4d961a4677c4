//go:build unix

package faultrun

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

// A defect is put into the workers to show that the checks can fail.
type defect string

const (
	earlyAck       defect = "early ack"
	noVersionCheck defect = "no version check"
	noLimits       defect = "no limits"
	noKeys         defect = "no keys"
	badFlows       defect = "bad signals, undos and schedules"
	badReload      defect = "bad reload"
)

func (d defect) queue(q subscriber.Queue) subscriber.Queue {
	if d == earlyAck {
		return earlyAcker{q}
	}
	return q
}

func (d defect) store(s store.Store) store.Store {
	switch d {
	case noVersionCheck:
		return overwriter{s}
	case noLimits:
		return unlimited{s}
	case noKeys:
		return keyless{s}
	}
	return s
}

// senderStore is the store through which the rig starts and signals runs.
func (d defect) senderStore(s store.Store) store.Store {
	switch d {
	case noKeys:
		return keyless{s}
	case badFlows:
		return liar{s}
	}
	return s
}

func (d defect) scheduleName() string {
	if d == badFlows { // so that the workers do not share the ticks
		return fmt.Sprint("ticks-", os.Getpid())
	}
	return "ticks"
}

// spoilUndos swaps the undos of two steps, and returns a last step that has none and undoes the first.
func (w *worker) spoilUndos(reserve, charge *recipe.StepSpec) (ship *recipe.StepSpec) {
	reserve.Undo(w.undo(chargeStep))
	charge.Undo(w.undo(reserveStep))
	return recipe.Step(shipStep, func(ctx context.Context, run *recipe.Run[job]) error {
		return errors.Join(w.step(ctx, run), w.undoStep(ctx, run, reserveStep))
	})
}

// The runs whose signals a liar misreports.
const dropsSignal, deniesSignal = "drops", "denies"

// A liar reports one run's signal as stored though it is not, and another's as refused though it is stored.
type liar struct{ store.Store }

func (s liar) Write(ctx context.Context, writes ...store.Write) []error {
	signals := writes[0].Version > 0
	if signals && writes[0].ID == flow.IDPrefix+dropsSignal {
		return []error{nil}
	}
	results := s.Store.Write(ctx, writes...)
	if signals && writes[0].ID == flow.IDPrefix+deniesSignal && results[0] == nil {
		results[0] = recipe.ErrConflict
	}
	return results
}

// keyless gives each record a key of its own in place of the shared one, so that none waits.
type keyless struct{ store.Store }

func (s keyless) Write(ctx context.Context, writes ...store.Write) []error {
	writes = slices.Clone(writes)
	for i := range writes {
		if writes[i].Key != "" {
			writes[i].Key = writes[i].ID
		}
	}
	return s.Store.Write(ctx, writes...)
}

// An earlyAcker deletes each message before it is answered.
type earlyAcker struct{ subscriber.Queue }

func (q earlyAcker) Receive(ctx context.Context, limit int) ([]*subscriber.Delivery, error) {
	deliveries, err := q.Queue.Receive(ctx, limit)
	for _, d := range deliveries {
		if d.Ack(ctx) == nil {
			d.Lease = 0
		}
	}
	return deliveries, err
}

// An overwriter changes a record whatever its version.
type overwriter struct{ store.Store }

func (s overwriter) Write(ctx context.Context, writes ...store.Write) []error {
	writes = slices.Clone(writes)
	for i, w := range writes {
		current, err := storeio.Lookup(ctx, s.Store, w.ID)
		if err != nil {
			return slices.Repeat([]error{err}, len(writes))
		}
		if w.Version > 0 && current.Version > 0 {
			writes[i].Version = current.Version
		}
	}
	return s.Store.Write(ctx, writes...)
}

// unlimited claims with no regard to a queue's limits.
type unlimited struct{ store.Store }

func (s unlimited) Claim(ctx context.Context, c store.Claim) (store.Claimed, error) {
	c.Asks = slices.Clone(c.Asks)
	for i, ask := range c.Asks {
		c.Asks[i] = store.Ask{Queue: ask.Queue, Max: ask.Max}
	}
	return s.Store.Claim(ctx, c)
}
