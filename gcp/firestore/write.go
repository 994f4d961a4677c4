package firestore

import (
	"context"
	"slices"

	"github.com/subscriber/subscriber/store"
)

// Write implements [store.Store]. A record may have 1,040,000 bytes of data. With
// its log it may have 9,000,000, of which one write may bring 4,000,000.
func (s *Store) Write(ctx context.Context, writes ...store.Write) []error {
	// Waiting for a migration here keeps it from using up a commit's time.
	if _, err := s.ready(ctx); err != nil {
		return slices.Repeat([]error{explain(err)}, len(writes))
	}
	return s.committer.Write(ctx, writes...)
}

// commitWrites applies a batch, in as many commits as the service's limits call for.
func (s *Store) commitWrites(ctx context.Context, writes []store.Write) ([]error, error) {
	results := make([]error, 0, len(writes))
	for len(results) < len(writes) {
		rest := writes[len(results):]
		applied, err := s.commitFirst(ctx, rest[:min(len(rest), maxCommitRecords)])
		if err != nil {
			return nil, err
		}
		if applied.wakes {
			s.watchers.Wake()
		}
		results = append(results, applied.results...)
	}
	return results, nil
}

// commitFirst applies as many of the writes as fit in one commit.
func (s *Store) commitFirst(ctx context.Context, writes []store.Write) (*plan, error) {
	ids := make([]string, len(writes))
	for i := range writes {
		ids[i] = writes[i].ID
	}
	var sent *plan
	return use(ctx, s, func(db *db) (*plan, error) {
		stored, err := db.loadRecords(ctx, ids)
		if err != nil {
			return nil, err
		}
		if sent != nil && sent.wasApplied(stored) {
			return sent, nil
		}
		p, err := db.plan(ctx, writes, stored)
		if err != nil {
			return nil, err
		}
		sent = p
		return p, db.commit(ctx, p.changes())
	})
}
