package store

import (
	"context"
	"iter"
)

// Lookup returns one record, with Version 0 if it is missing.
func Lookup(ctx context.Context, s Store, id string) (Record, error) {
	records, err := s.Get(ctx, id)
	if err != nil {
		return Record{}, err
	}
	return records[0], nil
}

// Walk yields every record that matches f, reading f.Limit at a time at most,
// and fewer at first and while they are large. An error ends it.
func Walk(ctx context.Context, s Store, f Filter) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		next := f
		for next.Limit = min(f.Limit, 4); ; {
			page, err := s.List(ctx, next)
			if err != nil {
				yield(Record{}, err)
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
			next.Before, next.Limit = &page[len(page)-1], min(f.Limit, 1+4*MaxBatchBytes/largest)
		}
	}
}
