package postgres_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/store"
)

func random(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

// fill creates n messages in the queue q, which take turns at so many keys, if there are any.
func fill(tb testing.TB, s store.Store, n, keys int) {
	writes := make([]store.Write, n)
	for i := range writes {
		writes[i].Record = store.Record{ID: rand.Text(), Kind: "message", Queue: "q", Data: random(200)}
		if keys > 0 {
			writes[i].Key = fmt.Sprint(i % keys)
		}
	}
	write(tb, s, writes...)
}

// drain claims and deletes records until none is due.
func drain(tb testing.TB, s store.Store, ask store.Ask) {
	for {
		claimed, err := s.Claim(tb.Context(), store.Claim{Holder: rand.Text(), Lease: time.Minute, Asks: []store.Ask{ask}})
		deletes := make([]store.Write, len(claimed.Records))
		for i, r := range claimed.Records {
			deletes[i] = store.Write{Op: store.Delete, Record: r}
		}
		if err := errors.Join(append(s.Write(tb.Context(), deletes...), err)...); err != nil {
			tb.Error(err)
		}
		if len(deletes) == 0 {
			return
		}
	}
}

func twice(do func(worker int)) {
	var workers sync.WaitGroup
	for worker := range 2 {
		workers.Go(func() { do(worker) })
	}
	workers.Wait()
}

func BenchmarkDrain(b *testing.B) {
	server := testenv.Postgres(b)
	for _, keys := range []int{0, 10_000} {
		b.Run(fmt.Sprint("keys=", keys), func(b *testing.B) {
			s := open(b, server.Database(b))
			fill(b, s, b.N, keys)
			b.ResetTimer()
			twice(func(int) { drain(b, s, store.Ask{Queue: "q", Max: 500}) })
		})
	}
}

func BenchmarkCheckpoint(b *testing.B) {
	const runs = 100
	server := testenv.Postgres(b)
	for _, size := range []int{0, 2000} {
		b.Run(fmt.Sprint("append=", size), func(b *testing.B) {
			s := open(b, server.Database(b))
			write(b, s, queued("first"))
			b.ResetTimer()
			twice(func(worker int) { checkpoint(b, s, fmt.Sprint(worker), runs, b.N/runs/2, random(size)) })
		})
	}
}

// checkpoint creates so many runs, and takes each through so many steps with the output.
func checkpoint(tb testing.TB, s store.Store, prefix string, runs, steps int, output []byte) {
	writes := make([]store.Write, runs)
	for i := range writes {
		writes[i].Record = store.Record{ID: fmt.Sprint(prefix, "/", i), Kind: "run", Name: "order", State: "running", Queue: "runs", Holder: "h"}
		writes[i].After = time.Minute
	}
	for range steps + 1 {
		if err := errors.Join(s.Write(tb.Context(), writes...)...); err != nil {
			tb.Error(err)
		}
		for i := range writes {
			writes[i].Op = store.Patch
			writes[i].Version++
			writes[i].Data = random(150)
			writes[i].Append = output
		}
	}
}
