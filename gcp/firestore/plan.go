package firestore

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/subscriber/subscriber/store"
)

// A plan works out in memory what one commit of writes does.
type plan struct {
	db      *db
	name    string
	now     time.Time
	writes  []store.Write
	targets []*draft          // the record of each write
	drafts  map[string]*draft // by document ID: the targets, and records that wait for their keys
	lines   map[string]*line  // by key

	results []error // of the first writes, which are those that fit
	weight  int
	wakes   bool
}

// A draft is a record as the commit will leave it.
type draft struct {
	snap                     *firestore.DocumentSnapshot
	doc                      document
	changed, deleted         bool
	dataChanged, logAppended bool
}

func (db *db) plan(ctx context.Context, writes []store.Write, stored []*loaded) (*plan, error) {
	p := &plan{
		db: db, name: commitName(), now: readTime(stored[0].snap), writes: writes,
		drafts: map[string]*draft{}, lines: map[string]*line{},
	}
	for _, l := range stored {
		p.targets = append(p.targets, p.draftOf(l))
	}
	if err := p.loadLines(ctx); err != nil {
		return nil, err
	}
	for i, w := range writes {
		d := p.targets[i]
		if refusal := refuse(w, &d.doc); refusal != nil {
			p.results = append(p.results, refusal)
			continue
		}
		var successor *draft
		if key := d.doc.Key; key != "" && !d.doc.Blocked && keyAfter(w, key) != key {
			var err error
			successor, err = p.successor(ctx, key)
			if err != nil {
				return nil, err
			}
		}
		weight := weigh(w, d, successor)
		if p.weight > 0 && p.weight+weight > maxCommitBytes {
			break
		}
		p.weight += weight
		p.apply(w, d, successor)
		p.results = append(p.results, nil)
	}
	return p, nil
}

func (p *plan) draftOf(l *loaded) *draft {
	id := l.snap.Ref.ID
	if p.drafts[id] == nil {
		p.drafts[id] = &draft{snap: l.snap, doc: l.doc}
	}
	return p.drafts[id]
}

// refuse says why a write cannot be applied to a record, or returns nil.
func refuse(w store.Write, d *document) error {
	if d.Version != w.Version || w.Version == 0 && w.Op != store.Put {
		return store.ErrConflict
	}
	if w.Op != store.Put && w.Op != store.Patch {
		return nil
	}
	data := len(d.Data)
	if w.Data != nil {
		data = len(w.Data)
	}
	if data > maxData {
		return fmt.Errorf("firestore: a record with %d bytes of data is %w: the limit is %d", data, store.ErrTooLarge, maxData)
	}
	if size := len(w.Data) + len(w.Append); size > maxCommitBytes {
		return fmt.Errorf("firestore: a write of %d bytes is %w: the limit is %d", size, store.ErrTooLarge, maxCommitBytes)
	}
	// The lengths that are stored with the entries must not make a full record refuse every write.
	grows := len(w.Append) > 0 || data > len(d.Data)
	if size := data + d.Log.size() + len(w.Append); grows && size > maxRecord {
		return fmt.Errorf("firestore: a record of %d bytes is %w: the limit is %d", size, store.ErrTooLarge, maxRecord)
	}
	return nil
}

// keyAfter returns the key that a record has after a write.
func keyAfter(w store.Write, before string) string {
	switch w.Op {
	case store.Put:
		return w.Key
	case store.Delete:
		return ""
	default:
		return before
	}
}

// weigh returns at least what a write adds to a commit.
func weigh(w store.Write, d, successor *draft) int {
	written := document{ID: w.ID, Kind: w.Kind, Name: w.Name, Parent: w.Parent, State: w.State, Queue: w.Queue, Key: w.Key, Data: w.Data}
	weight := d.doc.weight() + written.weight() + len(w.Append)
	if w.Op == store.Delete {
		weight += d.doc.Log.Bytes
	}
	if successor != nil {
		weight += successor.doc.weight()
	}
	return weight
}

func (p *plan) apply(w store.Write, d, successor *draft) {
	doc := &d.doc
	if w.Version == 0 {
		created := p.db.creationTimes.next(p.now)
		*doc = document{ID: w.ID, Kind: w.Kind, Name: w.Name, Parent: w.Parent, State: w.State, Created: created, Changed: created}
	}
	d.changed = true
	doc.Commit = p.name
	p.wakes = p.wakes || w.Wakes()
	p.setKey(d, keyAfter(w, doc.Key), successor)
	switch w.Op {
	case store.Delete:
		d.deleted = true
	case store.Renew:
		doc.Due = p.dueTime(doc, w.After)
	case store.Put:
		if doc.State != w.State {
			doc.Changed = p.now
		}
		doc.State = w.State
		doc.Queue = w.Queue
		doc.Priority = w.Priority
		doc.Holder = w.Holder
		doc.Due = p.dueTime(doc, w.After)
		p.patch(w, d)
	case store.Patch:
		p.patch(w, d)
	}
}

func (p *plan) patch(w store.Write, d *draft) {
	d.doc.Version++
	d.doc.Attempts = w.Attempts
	d.doc.Updated = p.now
	if w.Data != nil {
		d.doc.Data = w.Data
		d.dataChanged = true
	}
	if len(w.Append) > 0 {
		d.doc.Log.append(w.Append)
		d.logAppended = true
	}
}

func (p *plan) dueTime(d *document, after time.Duration) time.Time {
	if after < 0 {
		return d.Created.Add(after)
	}
	return p.now.Add(after)
}

func (p *plan) changes() (changes []change) {
	for _, d := range p.drafts {
		if d.changed {
			changes = append(changes, p.db.save(d)...)
		}
	}
	for _, l := range p.lines {
		changes = append(changes, l.changes()...)
	}
	return changes
}

func (db *db) save(d *draft) []change {
	if d.deleted {
		return append(db.deleteLog(&d.doc.Log), remove(d.snap.Ref, firestore.LastUpdateTime(d.snap.UpdateTime)))
	}
	chunks := db.spill(&d.doc)
	if !d.snap.Exists() {
		d.doc.derive()
		return append(chunks, create(d.snap.Ref, d.doc))
	}
	fields := d.doc.fields()
	if d.dataChanged {
		fields = append(fields, firestore.Update{Path: "data", Value: d.doc.Data})
	}
	if d.logAppended || len(chunks) > 0 {
		fields = append(fields, firestore.Update{Path: "log", Value: d.doc.Log})
	}
	return append(chunks, update(d.snap, fields...))
}

// wasApplied reports whether the records, as they are now, show the plan's commit.
func (p *plan) wasApplied(stored []*loaded) bool {
	return slices.ContainsFunc(stored, func(l *loaded) bool { return l.doc.Commit == p.name })
}

// A creationClock gives the records that one process creates rising times.
type creationClock struct {
	mu   sync.Mutex
	last time.Time
}

func (c *creationClock) next(now time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = c.last.Add(time.Microsecond)
	if now.After(c.last) {
		c.last = now
	}
	return c.last
}
