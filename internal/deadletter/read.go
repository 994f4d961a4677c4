package deadletter

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/subscriber/subscriber/internal/search"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

// Limits on the letters that are in memory together.
const (
	batchLetters = 256
	batchBytes   = 4 << 20
)

// maxFormat1 is the size above which a letter of store format 1 is worth rewriting.
const maxFormat1 = 64 << 10

// ErrNotFound is returned when no dead letter or run has the ID.
var ErrNotFound = errors.New("not found")

// A Listing selects letters, and says how much of them to read.
type Listing struct {
	Handler string // "" for any
	// BeforeTime, unless it is zero, and BeforeID are those of a letter to continue after.
	BeforeTime time.Time
	BeforeID   string
	// Search leaves out letters that cannot have its text. Some that lack it are still listed.
	Search search.Query
	// Whole says which letters to read whole. It may be nil for none.
	Whole func(Summary) bool
}

// List yields letters, newest first. An error ends it.
func List(ctx context.Context, s store.Store, l Listing) iter.Seq2[Summary, error] {
	filter := store.Filter{Kind: kind, State: state, Name: l.Handler, Limit: batchLetters, Brief: true}
	if !l.BeforeTime.IsZero() {
		filter.Before = &store.Record{ID: idPrefix + l.BeforeID, Changed: l.BeforeTime}
	}
	return func(yield func(Summary, error) bool) {
		var pending readAhead
		for record, err := range storeio.Walk(ctx, s, filter) {
			if err == nil && !mayMention(record, l.Search) {
				continue
			}
			var summary Summary
			if err == nil {
				summary, err = decode(record)
			}
			if err != nil {
				yield(Summary{}, err)
				return
			}
			if len(record.Data) > maxFormat1 && inFormat1(record) {
				rewrite(ctx, s, record, summary)
			}
			pending.add(summary, summary.weight > len(record.Data) && l.Whole != nil && l.Whole(summary))
			if pending.ready() && !pending.flush(ctx, s, yield) {
				return
			}
		}
		pending.flush(ctx, s, yield)
	}
}

// rewrite moves the body of a large letter of store format 1 to its log, so that
// only the first list has to read it. If that fails, the next list tries again.
func rewrite(ctx context.Context, s store.Store, record store.Record, summary Summary) {
	if record.Holder != "" { // a new version would end its resender's claim
		return
	}
	w := encode(summary.Original())
	w.Op = store.Patch
	w.Version = record.Version
	s.Write(ctx, w)
}

// A readAhead holds listed letters back, so that those to be read whole take one call together.
type readAhead struct {
	summaries []Summary
	wanted    []string // the record IDs of those to be read whole
	bytes     int
}

func (b *readAhead) add(s Summary, whole bool) {
	b.summaries = append(b.summaries, s)
	b.bytes += s.weight
	if whole {
		b.wanted = append(b.wanted, idPrefix+s.Letter.ID)
	}
}

func (b *readAhead) ready() bool {
	return len(b.wanted) == 0 || len(b.summaries) == batchLetters || b.bytes >= batchBytes
}

// flush yields the letters, and reports whether to go on.
func (b *readAhead) flush(ctx context.Context, s store.Store, yield func(Summary, error) bool) bool {
	defer func() { *b = readAhead{} }()
	var records []store.Record
	var err error
	if len(b.wanted) > 0 {
		records, err = s.Get(ctx, b.wanted...)
	}
	next := 0
	for _, summary := range b.summaries {
		if err == nil && next < len(b.wanted) && b.wanted[next] == idPrefix+summary.Letter.ID {
			record := records[next]
			next++
			if record.Version == 0 { // resolved since it was listed
				continue
			}
			summary, err = decode(record)
		}
		if !yield(summary, err) || err != nil {
			return false
		}
	}
	return true
}

// Get reads one letter whole, or returns [ErrNotFound].
func Get(ctx context.Context, s store.Store, id string) (Summary, error) {
	var record store.Record
	var err error
	if storeio.Storable(idPrefix + id) {
		record, err = storeio.Lookup(ctx, s, idPrefix+id)
	}
	if err != nil {
		return Summary{}, err
	}
	if record.Version == 0 {
		return Summary{}, fmt.Errorf("dead letter %q: %w", id, ErrNotFound)
	}
	return decode(record)
}

// Count returns how many letters a handler has, or all if that is "". It stops at limit, unless that is 0.
func Count(ctx context.Context, s store.Store, handler string, limit int) (int, error) {
	return s.Count(ctx, store.Filter{Kind: kind, State: state, Name: handler, Limit: limit})
}
