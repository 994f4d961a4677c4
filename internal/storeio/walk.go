package storeio

import (
	"context"
	"iter"

	"github.com/subscriber/subscriber/store"
)

// Lookup returns one record, with Version 0 if it is missing.
func Lookup(ctx context.Context, s store.Store, id string) (store.Record, error) {
	records, err := s.Get(ctx, id)
	if err != nil {
		return store.Record{}, err
	}
	return records[0], nil
}

// Walk yields every record that matches f, reading f.Limit at a time at most,
// and fewer at first and while they are large. An error ends it.
func Walk(ctx context.Context, s store.Store, f store.Filter) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		next := f
		for next.Limit = min(f.Limit, 4); ; {
			page, err := s.List(ctx, next)
			if err != nil {
				yield(store.Record{}, err)
				return
			}
			largest := 1
			for _, r := range page {
				if largest = max(largest, len(r.Data)); !yield(r, nil) {
					return
				}
			}
			if len(page) < next.Limit {
				return
			}
			next.Before, next.Limit = &page[len(page)-1], min(f.Limit, 1+4*store.MaxBatchBytes/largest)
		}
	}
}
