package storeio

import (
	"context"
	"time"

	"github.com/subscriber/subscriber/store"
)

// Expiring is a queue for records that are of no use once they are due. Its
// name is from store format 1, where it held only counts of attempts.
const Expiring = "attempts"

// Sweep deletes records of a queue that are due, and reports whether there may
// be more. What it fails to delete falls due again in an hour.
func Sweep(ctx context.Context, s store.Store, queue string) (more bool) {
	ask := store.Ask{Queue: queue, Max: store.MaxBatch}
	claimed, _ := NewClaimer(s).Claim(ctx, store.Claim{Prefix: queue, Asks: []store.Ask{ask}, Lease: time.Hour})
	if len(claimed.Records) == 0 {
		return false
	}
	s.Write(ctx, Deletions(claimed.Records)...)
	return len(claimed.Records) == store.MaxBatch
}
