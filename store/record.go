package store

import "time"

// A Record is a versioned value with a place in a queue. Its strings are UTF-8
// without NUL, and at most [MaxID] bytes long; Kind and State are single words.
type Record struct {
	ID      string
	Version int64 // 1 when created, and one more after each Put, Patch or claim

	// Kind, Name and Parent are set when the record is created, and never change.
	Kind, Name, Parent string
	// State groups records for List and Count. A record without one is never listed.
	State string

	Queue    string    // where Claim finds the record; "" for nowhere
	Priority int       // from 0 to MaxPriority; among a queue's due records the highest go first
	Due      time.Time // a record that is due stays so, even if the clock is set back
	Holder   string    // who has the lease that ends at Due; "" if there is none
	Attempts int

	// Key puts the record in line with all others that have the key, in any
	// queue or none. One of them holds the key, and the others are Blocked. When
	// the holder is deleted or put without the key, the one that was created
	// first takes over, with no change to its Version.
	Key string
	// A Blocked record is never claimed. If it has a State, List and Count find
	// it under [StateBlocked] and not under its own.
	Blocked bool

	// The times are on the store's clock. Records that one call creates have
	// rising Created times. Changed is when a write last gave it another State,
	// and at first equals Created.
	Created, Changed, Updated time.Time

	// Data is replaced whole, so it should be small if it changes often.
	Data []byte
	// Log has what writes have appended, in order. No write or claim stores it again.
	Log [][]byte
}

// StateBlocked is the state that listings give to a record which waits for its key.
const StateBlocked = "waiting"

// ListedState returns the state under which List and Count find the record.
func (r *Record) ListedState() string {
	if r.Blocked && r.State != "" {
		return StateBlocked
	}
	return r.State
}

// An Op is what a [Write] does.
type Op int

const (
	// Put creates the record if Version is 0. Otherwise it sets State, Queue,
	// Priority, Holder, Attempts, Key, the due time and Data. A Put that gives a
	// record a key, or another key, must have no Holder.
	Put Op = iota
	// Patch sets only Attempts and Data, which costs a store far less.
	Patch
	// Renew sets only the due time. It leaves Version as it is, so repeating it is harmless.
	Renew
	// Delete removes the record and its log.
	Delete
)

// A Write changes a record if the stored one is at Record.Version, where 0
// means absent. Nil Data leaves the stored data as it is. The record's times,
// Blocked and Log are ignored. The store keeps no reference to the bytes.
type Write struct {
	Op Op
	Record
	// With Put and Renew, the record is due this long from now. A negative After
	// counts from an existing record's creation, so that records which are given
	// back keep their order.
	After time.Duration
	// With Put and Patch, Append is added to the log unless it is empty.
	Append []byte
}

// Wakes reports whether the write may make its record claimable at once.
func (w *Write) Wakes() bool {
	return w.Op == Put && w.Queue != "" && w.Holder == "" && w.After <= 0
}
