// Package store defines the durable records that dead letters, attempt counts,
// recipe runs and the queues in a store are kept in.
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
	// ErrBusy is the result of a write that was not applied because an open
	// transaction has its record or its key. Trying again later helps.
	ErrBusy = errors.New("an open transaction has the record")
	// ErrTooLarge is returned when something exceeds a size limit. Trying again does not help.
	ErrTooLarge = errors.New("too large")
	// ErrRefused is returned when a back end cannot be used as it is set up:
	// wrong credentials, or a schema from a newer release.
	ErrRefused = errors.New("refused")
)

// Limits that callers keep.
const (
	MaxID       = 1000                      // bytes in each of a record's strings
	MaxBatch    = 1000                      // IDs in one Get, and records in one Ask
	MaxDelay    = 50 * 365 * 24 * time.Hour // which any clock can hold
	MaxPriority = 9
)

// Records is the part of a store that a program's own transaction offers too.
type Records interface {
	// Get returns one record for each ID, in order. A missing one has Version 0.
	// A record's Log is from the same moment as the rest of it.
	Get(ctx context.Context, ids ...string) ([]Record, error)

	// Write applies any number of writes, in order, and returns a result for
	// each. A write is applied whole or not at all: its record, its addition to
	// the log, and the handing on of a key. After nil it was, and after
	// [ErrConflict], [ErrBusy] or [ErrTooLarge] it was not. After any other error
	// the outcome is unknown.
	Write(ctx context.Context, writes ...Write) []error
}

// A Store keeps records. It is safe for concurrent use, connects and creates or
// migrates its schema on first use, and does not retry: its callers do. Writes
// and claims are durable when they return, and concurrent writes share commits.
// Every call returns soon after its context ends.
type Store interface {
	Records

	// Peek is Get without the logs.
	Peek(ctx context.Context, ids ...string) ([]Record, error)

	// Claim leases records that are due, and says when to ask again. A claim
	// that finds nothing to lease writes nothing.
	Claim(ctx context.Context, c Claim) (Claimed, error)

	// List returns the records that match, by falling Changed and then falling ID.
	List(ctx context.Context, f Filter) ([]Record, error)

	// Count returns how many records match, whatever f.Before is. It stops
	// counting at f.Limit, unless that is 0.
	Count(ctx context.Context, f Filter) (int, error)

	// KeyHolder returns the ID of the record that holds a key, or "".
	KeyHolder(ctx context.Context, key string) (string, error)

	// Backlogs describes each queue that has records and whose name begins with prefix.
	Backlogs(ctx context.Context, prefix string) (map[string]Backlog, error)

	// Watch calls wake once it is watching, and then after every write for which
	// [Write.Wakes] is true or that hands on a key, until ctx ends. It is a hint
	// that saves waiting: it may miss other processes' writes, and callers poll
	// as well. wake must not block.
	Watch(ctx context.Context, wake func())

	// Close releases the store's connections.
	Close() error
}

// A Filter selects records for List and Count.
type Filter struct {
	Kind, State  string  // both required
	Name, Parent string  // "" matches any
	Before       *Record // continue after this record of an earlier page; its ID and Changed are enough
	Limit        int     // required for List
	Brief        bool    // leave the logs out
}

// A Backlog describes all records of a queue: due, delayed, leased and blocked.
type Backlog struct {
	Count  int
	Oldest time.Time // the earliest Created
}

// A Tx is an open transaction of the program's own. What is written through it
// happens only if the program commits. It is not safe for concurrent use.
type Tx interface {
	Records
}

// A Transactor is a database that holds a store, and begins transactions in
// which the program's writes, made through a T, commit together with the store's.
type Transactor[T any] interface {
	Begin(ctx context.Context) (T, OwnedTx, error)
}

// An OwnedTx is a [Tx] that its receiver must end. Rollback does nothing after Commit.
type OwnedTx interface {
	Tx
	Commit(ctx context.Context) error
	Rollback(ctx context.Context) error
}
