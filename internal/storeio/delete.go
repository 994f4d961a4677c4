package storeio

import "github.com/subscriber/subscriber/store"

// Deletions returns the writes that delete records, each on the condition that it is still as it was read.
func Deletions(records []store.Record) []store.Write {
	writes := make([]store.Write, len(records))
	for i, r := range records {
		writes[i] = store.Write{Op: store.Delete, Record: store.Record{ID: r.ID, Version: r.Version}}
	}
	return writes
}
