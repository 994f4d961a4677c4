// Package store defines the durable records that dead letters, attempt counts,
// recipe runs and the embedded queue are kept in.
//
// Programs only pass a [Store] around: they get one from package sqlite,
// postgres or firestore, or a [Memory] for tests. The rest of this package is
// for those who write a store. subscribertest.TestStore checks one.
package store

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrConflict is the result of a write whose record is not at the expected version.
	ErrConflict = errors.New("the record has changed")
	// ErrTooLarge is returned when something exceeds a size limit. Trying again does not help.
	ErrTooLarge = errors.New("too large")
	// ErrRefused is returned when a back end cannot be used as it is set up:
	// wrong credentials, or a schema from a newer release.
	ErrRefused = errors.New("refused")
)

// A Store keeps records. It is safe for concurrent use, connects and creates
// its schema on first use, and does not retry: its callers do.
type Store interface {
	// Get returns one record for each ID, in order. A missing one has Version 0.
	Get(ctx context.Context, ids ...string) ([]Record, error)

	// Write applies each write on its own, durably, and returns a result for
	// each: nil, [ErrConflict] or [ErrTooLarge]. With an error instead, any of
	// them may have been applied. The IDs are distinct, and there are at most
	// [MaxBatch] of them, with at most [MaxBatchBytes] of data unless alone.
	Write(ctx context.Context, writes []Write) ([]error, error)

	// Claim leases records that are due, earliest first, and returns them as
	// they are afterwards: Leased, due when the lease ends, and with Version
	// and Attempts one higher. Records that were created together come in the
	// order of their writes. The claim's limits hold across all processes. It
	// may return fewer records than it could.
	Claim(ctx context.Context, c Claim) ([]Record, error)

	// Due returns, for each queue that has records and whose name begins with
	// prefix, how long it is until a record is due and the queue's rate allows
	// a claim. That is negative when it is overdue.
	Due(ctx context.Context, prefix string) (map[string]time.Duration, error)

	// List returns the records that match, by falling Created and then falling ID.
	List(ctx context.Context, f Filter) ([]Record, error)

	// Count returns how many records match, whatever f.Before and f.Limit are.
	Count(ctx context.Context, f Filter) (int, error)

	// Watch calls wake once it is watching, and then after every write for
	// which [Write.Wakes] is true, until ctx ends. It is a hint that saves
	// waiting: it may miss other processes' writes, and callers poll as well.
	// wake must not block.
	Watch(ctx context.Context, wake func())

	// Close releases the store's connections.
	Close() error
}

// A Record is a versioned value with a place in a queue. Its strings are UTF-8
// without NUL, and at most [MaxID] bytes long; Kind and State are single words.
type Record struct {
	ID      string
	Version int64 // 1 when created, and one more after each write or claim

	// Kind, Name and Parent are set when the record is created, and never change.
	Kind, Name, Parent string
	// State groups records for List and Count. A record without one is never listed.
	State string

	Queue    string    // where Claim finds the record; "" for nowhere
	Due      time.Time // on the store's clock
	Leased   bool      // whether Due is the end of a lease
	Attempts int

	Created, Updated time.Time // on the store's clock
	Data             []byte
}

// An Op is what a [Write] does.
type Op int

const (
	// Put creates the record if Version is 0. Otherwise it sets State, Queue,
	// Leased, Attempts, the due time and Data.
	Put Op = iota
	// Patch sets only Attempts and Data, which costs a store far less.
	Patch
	// Delete removes the record.
	Delete
)

// A Write changes a record if the stored one is at Record.Version, where 0
// means absent. Nil Data leaves the stored data as it is. The record's three
// times are ignored.
type Write struct {
	Op Op
	Record
	// With Put, the record is due this long from now. A negative After counts from
	// an existing record's creation, so that records given back keep their order.
	After time.Duration
}

// Wakes reports whether the write makes a record claimable at once.
func (w *Write) Wakes() bool {
	return w.Op == Put && w.Queue != "" && !w.Leased && w.After <= 0
}

// Limits that callers keep, so that stores need not split their work.
const (
	MaxID         = 1000
	MaxBatch      = 1000
	MaxBatchBytes = 4 << 20
	MaxDelay      = 50 * 365 * 24 * time.Hour // which any clock can hold
)

// A Filter selects records for List and Count.
type Filter struct {
	Kind, State  string  // both required
	Name, Parent string  // "" matches any
	Before       *Record // continue after this record of an earlier page
	Limit        int     // required for List
}
