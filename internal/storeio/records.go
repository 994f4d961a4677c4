package storeio

import (
	"slices"

	"github.com/subscriber/subscriber/store"
)

// Size returns the bytes of a record's data and log.
func Size(r *store.Record) int {
	size := len(r.Data)
	for _, entry := range r.Log {
		size += len(entry)
	}
	return size
}

// Append adds a record to a result that has a limit. A result of more than a
// few is likely to reach it, and so gets room for all at once.
func Append(records []store.Record, r *store.Record, limit int) []store.Record {
	const few = 32
	if len(records) == few {
		records = slices.Grow(records, max(min(limit, store.MaxBatch)-few, 0))
	}
	return append(records, *r)
}
