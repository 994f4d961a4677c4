package firestore

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"cloud.google.com/go/firestore"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/subscriber/subscriber/store"
)

const (
	// maxTail is how much of a log stays in the record's document. With more, each append
	// sends more bytes. With less, a long log takes more documents to read.
	maxTail = 32 << 10
	// maxRecord bounds a record's data and log together, so that one commit can
	// delete them and hand on the key: the service counts deleted bytes too.
	maxRecord = 9_000_000
)

// A logHead is the part of a log that is in its record's document. A log is a
// string of entries, each behind its length. All but the end of it is in chunks,
// which are documents that never change.
type logHead struct {
	ID     string `firestore:"id,omitempty"` // random, so that a later record with the same ID has other chunks
	Chunks int    `firestore:"chunks,omitempty"`
	Bytes  int    `firestore:"bytes,omitempty"` // in the chunks
	Tail   []byte `firestore:"tail,omitempty"`
}

type chunkDocument struct {
	Bytes []byte `firestore:"bytes"`
}

func (h *logHead) size() int { return h.Bytes + len(h.Tail) }

func (h *logHead) append(entry []byte) { h.Tail = protowire.AppendBytes(slices.Clip(h.Tail), entry) }

func (db *db) chunk(h *logHead, n int) *firestore.DocumentRef {
	return db.logs.Doc(fmt.Sprint(h.ID, "-", n))
}

// spill moves the tail of a document's log to new chunks, if it is long or has no room beside the data.
func (db *db) spill(d *document) (changes []change) {
	h := &d.Log
	if len(h.Tail) <= min(maxTail, maxData-len(d.Data)) {
		return nil
	}
	if h.ID == "" {
		h.ID = rand.Text()
	}
	for part := range slices.Chunk(h.Tail, maxData) {
		changes = append(changes, create(db.chunk(h, h.Chunks), chunkDocument{part}))
		h.Chunks++
		h.Bytes += len(part)
	}
	h.Tail = nil
	return changes
}

func (db *db) deleteLog(h *logHead) (changes []change) {
	for n := range h.Chunks {
		changes = append(changes, remove(db.chunk(h, n)))
	}
	return changes
}

func withoutLogs(all []*loaded) []store.Record {
	records := make([]store.Record, len(all))
	for i, l := range all {
		records[i] = l.doc.record()
	}
	return records
}

// withLogs returns the records with their logs, or errStale if one has been deleted since it was read.
func (db *db) withLogs(ctx context.Context, all []*loaded) ([]store.Record, error) {
	var refs []*firestore.DocumentRef
	for _, l := range all {
		for n := range l.doc.Log.Chunks {
			refs = append(refs, db.chunk(&l.doc.Log, n))
		}
	}
	chunks, err := db.readAll(ctx, refs)
	if err != nil {
		return nil, err
	}
	records := withoutLogs(all)
	for i, l := range all {
		h := &l.doc.Log
		records[i].Log, err = h.entries(chunks[:h.Chunks])
		if err != nil {
			return nil, fmt.Errorf("the log of %s: %w", l.snap.Ref.Path, err)
		}
		chunks = chunks[h.Chunks:]
	}
	return records, nil
}

func (h *logHead) entries(chunks []*firestore.DocumentSnapshot) (entries [][]byte, _ error) {
	log := make([]byte, 0, h.size())
	for _, snap := range chunks {
		if !snap.Exists() {
			return nil, fmt.Errorf("%w: %s is missing", errStale, snap.Ref.Path)
		}
		var chunk chunkDocument
		if err := snap.DataTo(&chunk); err != nil {
			return nil, err
		}
		log = append(log, chunk.Bytes...)
	}
	log = append(log, h.Tail...)
	for len(log) > 0 {
		entry, n := protowire.ConsumeBytes(log)
		if n < 0 {
			return nil, protowire.ParseError(n)
		}
		entries = append(entries, slices.Clip(entry))
		log = log[n:]
	}
	return entries, nil
}
