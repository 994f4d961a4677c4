package firestore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/subscriber/subscriber/store"
)

// Records are migrated where they are, each by one conditional update. Only a
// document of format 1 has the field "leased", so its index is the work that is left.
//
// A worker of format 1 that is still connected cannot be locked out, but it fails
// on any document that has text where it expects a number. Format 2 keeps the
// fields that such a worker queries, so it fails instead of finding nothing. All
// it can still do is create records under new IDs, and those are migrated in turn.

// fence is the text that a worker of format 1 fails on.
const fence = "format 2"

// fenceTime is later than any rate can make a queue wait.
var fenceTime = time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC)

// A format1Document is a record in format 1.
type format1Document struct {
	ID       string    `firestore:"id"`
	Version  int64     `firestore:"version"`
	Kind     string    `firestore:"kind"`
	Name     string    `firestore:"name"`
	Parent   string    `firestore:"parent"`
	State    string    `firestore:"state"`
	Queue    string    `firestore:"queue"`
	Due      time.Time `firestore:"due"`
	Leased   bool      `firestore:"leased"`
	Attempts int       `firestore:"attempts"`
	Created  time.Time `firestore:"created"`
	Updated  time.Time `firestore:"updated"`
	Data     []byte    `firestore:"data"`
}

func isFormat1(snap *firestore.DocumentSnapshot) bool {
	_, err := snap.DataAt("leased")
	return err == nil
}

// migrate returns a record of format 1 as it is after the change.
func migrate(snap *firestore.DocumentSnapshot) (*document, change, error) {
	var f format1Document
	if err := snap.DataTo(&f); err != nil {
		return nil, nil, fmt.Errorf("%s is not a record: %w", snap.Ref.Path, err)
	}
	d := &document{
		ID: f.ID, Version: f.Version, Kind: f.Kind, Name: f.Name, Parent: f.Parent, State: f.State, Queue: f.Queue,
		Due: f.Due, Attempts: f.Attempts, Created: f.Created, Changed: f.Created, Updated: f.Updated, Data: f.Data,
	}
	if f.Leased {
		d.Holder = "format 1"
	}
	if f.Kind == "run" && slices.Contains([]string{"done", "dead", "cancelled"}, f.State) {
		d.Changed = f.Updated
	}
	return d, update(snap, append(d.fields(), field("leased", false))...), nil
}

// tryIndexes fails unless every index is built. Without them this release could
// not take over from the workers that the migration stops.
func (db *db) tryIndexes(ctx context.Context) error {
	const none = "-"
	queries := []firestore.Query{
		db.format1Records(), db.heldBy(none), db.waitingFor(none), db.byAge(none),
		db.dueAt(none, 1, fenceTime), db.leasesEnding(none, time.Time{}, fenceTime),
	}
	for _, f := range []store.Filter{{}, {Name: none}, {Parent: none}, {Name: none, Parent: none}} {
		queries = append(queries, db.matching(f))
	}
	for _, q := range queries {
		if _, err := q.Limit(1).Documents(ctx).GetAll(); err != nil {
			return err
		}
	}
	return nil
}

// fenceOff returns the changes after which a worker of format 1 takes no more
// work. It reads all future rates before it claims runs, but claims expired runs
// and attempt counts without asking.
func (db *db) fenceOff() []change {
	rate := struct {
		Allowed time.Time `firestore:"allowed"`
		Claims  string    `firestore:"claims"`
	}{fenceTime, fence}
	return []change{
		func(b *writeBatch) { b.Set(db.queues.Doc("fence"), rate) },
		db.fenceQueue("expiry"),
		db.fenceQueue("attempts"),
	}
}

// fenceQueue makes format 1's claims of a queue fail, and keeps its rate.
func (db *db) fenceQueue(queue string) change {
	return func(b *writeBatch) {
		b.Set(db.queues.Doc(hash(queue)), map[string]string{"queue": queue, "claims": fence}, firestore.MergeAll)
	}
}

// A migration is one process's way through the records of format 1.
type migration struct {
	db       *db
	progress *atomic.Int64
	fenced   map[string]bool // by queue
	pageSize int
	after    *firestore.DocumentSnapshot // nil at the start of a pass
}

// migrateAll returns once no record is in format 1. A pass goes on from its last
// record, since the service is slow to skip index entries that were just removed.
// A pass can miss a record that changes meanwhile, so the work ends only when a new pass fits in one page.
func (db *db) migrateAll(ctx context.Context, progress *atomic.Int64) error {
	m := migration{db: db, progress: progress, fenced: map[string]bool{}, pageSize: maxCommitRecords}
	for {
		fromStart := m.after == nil
		err := untilFresh(ctx, func() error { return m.page(ctx) })
		if errors.Is(err, errStale) {
			continue // another process is migrating too
		}
		if err != nil || fromStart && m.after == nil {
			return err
		}
	}
}

// page migrates as many records as fit in a commit. It clears m.after if they were the last.
func (m *migration) page(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	q := m.db.format1Records().Limit(m.pageSize)
	if m.after != nil {
		q = q.StartAfter(m.after)
	}
	var (
		changes       []change
		queues        []string
		last          *firestore.DocumentSnapshot
		records, size int
	)
	err := scan(ctx, q, func(snap *firestore.DocumentSnapshot) (bool, error) {
		d, change, err := migrate(snap)
		if err != nil {
			return false, err
		}
		changes = append(changes, change)
		if d.Queue != "" && !m.fenced[d.Queue] && !slices.Contains(queues, d.Queue) {
			queues = append(queues, d.Queue)
			changes = append(changes, m.db.fenceQueue(d.Queue))
		}
		last = snap
		records++
		size += d.weight()
		return size < maxCommitBytes, nil
	})
	if err != nil {
		return err
	}
	if err := m.db.commit(ctx, changes); err != nil {
		// Smaller pages get through between the checkpoints of a busy worker of format 1.
		m.pageSize = max(m.pageSize/2, 1)
		return err
	}
	m.progress.Add(int64(records))
	for _, queue := range queues {
		m.fenced[queue] = true
	}
	m.after = last
	if records < m.pageSize && size < maxCommitBytes {
		m.after = nil
	}
	m.pageSize = min(2*m.pageSize, maxCommitRecords)
	return nil
}

// migrateFound migrates those of the documents that a worker of format 1 has
// added since the last check. If there are any, they must be read again, so it returns errStale.
func (db *db) migrateFound(ctx context.Context, snaps []*firestore.DocumentSnapshot) error {
	found := map[string]bool{}
	for _, snap := range snaps {
		if !isFormat1(snap) || found[snap.Ref.ID] {
			continue
		}
		found[snap.Ref.ID] = true
		_, migration, err := migrate(snap)
		if err != nil {
			return err
		}
		if err := db.commit(ctx, []change{migration}); err != nil && !errors.Is(err, errStale) {
			return err
		}
	}
	if len(found) > 0 {
		return errStale
	}
	return nil
}
