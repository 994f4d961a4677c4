package storeio

import (
	"context"
	"time"

	"github.com/subscriber/subscriber/store"
)

// Now returns the time on a store's clock, by which its records' times must be judged.
func Now(ctx context.Context, s store.Store) (time.Time, error) {
	claimed, err := s.Claim(ctx, store.Claim{Prefix: "none"})
	return claimed.Now, err
}
