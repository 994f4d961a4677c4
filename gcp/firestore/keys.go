package firestore

import (
	"context"
	"slices"

	"cloud.google.com/go/firestore"
)

// A keyDocument exists while a record holds the key. A commit that joins the
// key's line or hands the key on also writes this document, so no record can
// begin to wait for a holder that is just leaving.
type keyDocument struct {
	Key    string `firestore:"key"`
	Holder string `firestore:"holder"` // the record's ID
	Turns  int    `firestore:"turns"`  // 1 as long as nobody has had to wait
}

// KeyHolder implements [store.Store].
func (s *Store) KeyHolder(ctx context.Context, key string) (string, error) {
	return use(ctx, s, func(db *db) (string, error) {
		snap, err := db.read(ctx, db.keys.Doc(hash(key)))
		if err != nil || !snap.Exists() {
			return "", err
		}
		var doc keyDocument
		err = snap.DataTo(&doc)
		return doc.Holder, err
	})
}

// A line is the records that have one key, as a commit will leave them.
type line struct {
	snap    *firestore.DocumentSnapshot
	doc     keyDocument
	held    bool
	changed bool

	uses    int      // how many writes of the batch could each take a record out of the line
	fetched bool     // whether waiting has the first of the stored records
	waiting []*draft // may include records that have left the line or got the key
}

// loadLines reads the keys that the writes take or give up.
func (p *plan) loadLines(ctx context.Context) error {
	var lines []*line
	var refs []*firestore.DocumentRef
	for i, w := range p.writes {
		before := p.targets[i].doc.Key
		after := keyAfter(w, before)
		for _, key := range []string{before, after} {
			if key == "" || before == after {
				continue
			}
			if p.lines[key] == nil {
				p.lines[key] = &line{doc: keyDocument{Key: key}}
				lines = append(lines, p.lines[key])
				refs = append(refs, p.db.keys.Doc(hash(key)))
			}
			p.lines[key].uses++
		}
	}
	snaps, err := p.db.readAll(ctx, refs)
	if err != nil {
		return err
	}
	for i, l := range lines {
		l.snap = snaps[i]
		l.held = l.snap.Exists()
		if l.held {
			if err := l.snap.DataTo(&l.doc); err != nil {
				return err
			}
		}
		l.fetched = l.doc.Turns <= 1
	}
	return nil
}

// successor returns the record that gets the key if its holder leaves, or nil.
func (p *plan) successor(ctx context.Context, key string) (*draft, error) {
	l := p.lines[key]
	if !l.fetched {
		q := p.db.waitingFor(key).Limit(l.uses)
		first, err := loadAll(q.Documents(ctx).GetAll())
		if err != nil {
			return nil, err
		}
		for _, found := range first {
			d := p.draftOf(found)
			if !d.snap.UpdateTime.Equal(found.snap.UpdateTime) {
				return nil, errStale
			}
			l.waiting = append(l.waiting, d)
		}
		l.fetched = true
	}
	l.waiting = slices.DeleteFunc(l.waiting, func(d *draft) bool { return d.doc.Key != key || !d.doc.Blocked })
	if len(l.waiting) == 0 {
		return nil, nil
	}
	return slices.MinFunc(l.waiting, func(a, b *draft) int { return a.doc.Created.Compare(b.doc.Created) }), nil
}

// setKey moves a record from the line of its key to another. If it holds its key, successor takes over.
func (p *plan) setKey(d *draft, key string, successor *draft) {
	if d.doc.Key == key {
		return
	}
	if from := p.lines[d.doc.Key]; from != nil && !d.doc.Blocked {
		from.changed = true
		from.doc.Turns++
		from.held = successor != nil
	}
	if successor != nil {
		p.lines[d.doc.Key].doc.Holder = successor.doc.ID
		successor.doc.Blocked = false
		successor.changed = true
		p.wakes = true
	}
	d.doc.Key = key
	d.doc.Blocked = false
	if to := p.lines[key]; to != nil {
		d.doc.Blocked = to.held
		if !to.held {
			to.doc.Holder = d.doc.ID
		}
		to.held = true
		to.changed = true
		to.doc.Turns++
		to.waiting = append(to.waiting, d)
	}
}

func (l *line) changes() []change {
	switch {
	case !l.changed, !l.held && !l.snap.Exists():
		return nil
	case !l.snap.Exists():
		return []change{create(l.snap.Ref, l.doc)}
	case l.held:
		return []change{update(l.snap, field("holder", l.doc.Holder), field("turns", l.doc.Turns))}
	default:
		return []change{remove(l.snap.Ref, firestore.LastUpdateTime(l.snap.UpdateTime))}
	}
}
