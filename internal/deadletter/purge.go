package deadletter

import (
	"context"
	"errors"

	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

// Purge deletes letters for good, and reports each: nil, or [ErrNotFound] if
// another has resolved it. It waits for one that is being resent.
func Purge(ctx context.Context, s store.Store, refs []Ref, report func(error)) error {
	for len(refs) > 0 {
		records, err := nextFree(ctx, s, s.Peek, refs[:min(len(refs), batchLetters)])
		if err != nil {
			return err
		}
		var present []store.Record
		var presentRefs []Ref
		for i, r := range records {
			if r.Version == 0 {
				report(ErrNotFound)
				continue
			}
			present = append(present, r)
			presentRefs = append(presentRefs, refs[i])
		}
		refs = refs[len(records):]
		var changed []Ref
		for i, result := range s.Write(ctx, storeio.Deletions(present)...) {
			switch {
			case result == nil:
				report(nil)
			case errors.Is(result, store.ErrConflict):
				changed = append(changed, presentRefs[i])
			default:
				err = result
			}
		}
		if err != nil {
			return err
		}
		if changed != nil {
			refs = append(changed, refs...)
		}
	}
	return nil
}
