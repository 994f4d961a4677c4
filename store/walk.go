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

// Walk yields every record that matches f, reading f.Limit at a time. An error ends it.
func Walk(ctx context.Context, s Store, f Filter) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for f := f; ; {
			page, err := s.List(ctx, f)
			if err != nil {
				yield(Record{}, err)
				return
			}
			for _, r := range page {
				if !yield(r, nil) {
					return
				}
			}
			if len(page) < f.Limit {
				return
			}
			f.Before = &page[len(page)-1]
		}
	}
}
