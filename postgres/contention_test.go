package postgres_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/store"
)

// Six processes write the same records and keys in random orders. A deadlock would be an error.
func TestOverlappingBatches(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	names := make([]string, 40)
	for i := range names {
		names[i] = fmt.Sprint(i)
	}
	var stored atomic.Int64
	round := func(ctx context.Context, s store.Store, random *mathrand.Rand) error {
		records, err := s.Get(ctx, names...)
		if err != nil {
			return err
		}
		var writes []store.Write
		for _, i := range random.Perm(len(names)) {
			w := keyed(names[i], []string{"", "a", "b", "c", "d", "e"}[random.IntN(6)])
			w.Version = records[i].Version
			if w.Version > 0 {
				w.Op = store.Op(random.IntN(4))
			}
			writes = append(writes, w)
		}
		for i, result := range s.Write(ctx, writes...) {
			switch {
			case errors.Is(result, store.ErrConflict), errors.Is(result, store.ErrBusy):
			case result != nil:
				return result
			case writes[i].Version == 0:
				stored.Add(1)
			case writes[i].Op == store.Delete:
				stored.Add(-1)
			}
		}
		ask := store.Ask{Queue: "q", Max: 5, Concurrency: random.IntN(2) * 10}
		_, err = s.Claim(ctx, store.Claim{Holder: rand.Text(), Lease: time.Millisecond, Asks: []store.Ask{ask}})
		return err
	}
	var workers sync.WaitGroup
	for seed := range uint64(6) {
		s, random := open(t, database), mathrand.New(mathrand.NewPCG(seed, 0))
		workers.Go(func() {
			for range 40 {
				if err := round(t.Context(), s, random); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
	claim(t, open(t, database)) // which hands on the keys that were left for it

	var rows, keysWithoutOneHolder int64
	query(t, database, "SELECT count(*) FROM subscriber_records_v2", &rows)
	expect.Equal(t, "stored records", rows, stored.Load())
	query(t, database, `SELECT count(*) FROM (SELECT FROM subscriber_records_v2 WHERE key <> ''
		GROUP BY key HAVING count(*) FILTER (WHERE NOT blocked) <> 1) keys`, &keysWithoutOneHolder)
	expect.Equal(t, "keys without exactly one holder", keysWithoutOneHolder, 0)
}
