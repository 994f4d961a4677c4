// Package backlog keeps the messages of a request queue in a store until their
// handlers get to them, so that a busy handler holds up no other.
//
// Each handler has a line: a queue of the store. A message with a key also waits
// for that key, of which the store lets only the oldest message be claimed.
package backlog

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/groupcommit"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

// A Backlog belongs to one request queue. Move, Claim and AwaitTurn are each called by one goroutine at a time.
type Backlog struct {
	// Receipts is the queue that settles the claimed messages.
	Receipts *storequeue.Queue
	// InPlace means that the request queue is in the same store, so that a move is one write to a message's record.
	InPlace bool

	store    *health.Store
	prefix   string
	claimer  *storeio.Claimer
	presence presence

	hiddenUntil time.Time // when the messages of a turn that died are back on the request queue
}

// New returns the backlog of the request queue with this name.
func New(s *health.Store, queueName string, inPlace bool) *Backlog {
	b := &Backlog{InPlace: inPlace, store: s, prefix: prefixOf(queueName), claimer: storeio.NewClaimer(s.Store)}
	b.Receipts = storequeue.New(s.Store, queue.Info{System: "store", Name: queueName + " (backlog)"}, storequeue.Lease)
	b.presence.init(s, b.prefix)
	return b
}

func prefixOf(queueName string) string { return "backlog:" + text.Digest(queueName) + ":" }

// LineOf returns the name of a handler's line, which is the handler's own unless a store could not hold that.
func LineOf(handler string) string {
	if len(handler) > store.MaxID/2 || !storeio.Storable(handler) {
		return text.Digest(handler)
	}
	return handler
}

// An Entry is a message to move.
type Entry struct {
	Delivery *queue.Delivery
	Line     string
	Key      string // "" for none
}

// Move puts messages in their lines, in order, and waits out an outage until ctx ends.
// It returns the result of each. Unless InPlace, the caller then acks the message.
func (b *Backlog) Move(ctx context.Context, entries []Entry) []error {
	writes := make([]store.Write, len(entries))
	for i, e := range entries {
		writes[i] = b.writeFor(e)
	}
	results := make([]error, len(entries))
	done := 0
	unsure := false // an earlier try may have been applied
	moveSome := func() error {
		b.presence.announce(ctx)
		for _, err := range b.store.WriteAll(ctx, oneCommit(writes[done:])) {
			if errors.Is(err, store.ErrConflict) && !unsure && !b.InPlace && entries[done].Delivery.Attempt == 1 {
				// This is no redelivery, so another message had the same ID.
				writes[done].ID += ":" + rand.Text()
				err = b.store.Write(ctx, writes[done])
			}
			if !health.Answered(err) {
				unsure = true
				return err
			}
			// After a conflict the message was moved before, or another receiver has it.
			if !errors.Is(err, store.ErrConflict) {
				results[done] = err
			}
			done++
		}
		return nil
	}
	var err error
	for done < len(writes) && err == nil {
		err = health.Outlast(ctx, moveSome)
	}
	for i := done; i < len(results); i++ {
		results[i] = err
	}
	return results
}

// oneCommit returns the first writes, as many as a store commits together. Given
// more, it could find a key busy for an earlier message and free for a later one.
func oneCommit(writes []store.Write) []store.Write {
	size := 0
	for i := range writes {
		size += len(writes[i].Data) + len(writes[i].Append)
		if i == store.MaxBatch || i > 0 && size > groupcommit.MaxBytes {
			return writes[:i]
		}
	}
	return writes
}

func (b *Backlog) writeFor(e Entry) store.Write {
	var w store.Write
	if b.InPlace {
		w = e.Delivery.Receipt.(*storequeue.Receipt).Returning()
	} else {
		w = storequeue.Copy(e.Delivery)
		w.ID = b.prefix + text.Digest(e.Delivery.ID) // so that a redelivery conflicts
	}
	w.Queue = b.prefix + e.Line
	w.Key = StoreKey(e.Line, e.Key)
	return w
}

// StoreKey returns a message's key as the store has it, which is the same in every request queue. No key is "".
func StoreKey(line, key string) string {
	if key == "" {
		return ""
	}
	return "message:" + text.Digest(line, key)
}

// Claimed is the answer to [Backlog.Claim].
type Claimed struct {
	Messages []Entry // with their keys as [StoreKey] gives them
	// Due says, for each line that has messages, how long it is until one can be claimed.
	Due map[string]time.Duration
	// Orphans are the lines in Due whose handler no live process has.
	Orphans []string
}

// Claim leases up to the wanted number of messages from each line. With none wanted it only looks.
func (b *Backlog) Claim(ctx context.Context, wanted map[string]int) (Claimed, error) {
	claim := store.Claim{Prefix: b.prefix, Lease: storequeue.Lease}
	for line, n := range wanted {
		claim.Asks = append(claim.Asks, store.Ask{Queue: b.prefix + line, Max: min(n, store.MaxBatch)})
	}
	start := time.Now()
	answer, err := b.claimer.Claim(ctx, claim)
	if err != nil {
		b.store.ReportFailure(ctx, start, err)
		return Claimed{}, err
	}
	answer.Records = storequeue.Readable(answer.Records)
	claimed := Claimed{Due: make(map[string]time.Duration, len(answer.Next)), Messages: make([]Entry, len(answer.Records))}
	for i, d := range b.Receipts.Deliver(answer.Records) {
		claimed.Messages[i] = Entry{Delivery: d, Line: strings.TrimPrefix(answer.Records[i].Queue, b.prefix), Key: answer.Records[i].Key}
	}
	for name, next := range answer.Next {
		claimed.Due[strings.TrimPrefix(name, b.prefix)] = next.In
	}
	if len(claimed.Due) > 0 {
		b.presence.announce(ctx)
		claimed.Orphans = b.presence.unserved(ctx, claimed.Due, answer.Now)
	}
	return claimed, nil
}

// Serve says which lines this process has the handlers of.
func (b *Backlog) Serve(lines []string) { b.presence.set(lines) }

// Close tells other processes at once that this one serves no line.
func (b *Backlog) Close(ctx context.Context) { b.presence.withdraw(ctx) }

// Depths describes each line of a request queue that has messages, running ones included.
func Depths(ctx context.Context, s store.Store, queueName string) (map[string]queue.Depth, error) {
	prefix := prefixOf(queueName)
	byQueue, err := storequeue.Depths(ctx, s, prefix)
	byLine := make(map[string]queue.Depth, len(byQueue))
	for name, depth := range byQueue {
		byLine[strings.TrimPrefix(name, prefix)] = depth
	}
	return byLine, err
}
