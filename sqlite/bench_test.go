package sqlite_test

import (
	"crypto/rand"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
)

// filled returns a store with n records like model in the queue "message:requests".
func filled(b *testing.B, n int, model store.Write) *sqlite.Store {
	s := open(b, filepath.Join(b.TempDir(), "state.db"))
	model.Queue = "message:requests"
	for n > 0 {
		writes := make([]store.Write, min(n, store.MaxBatch))
		for i := range writes {
			writes[i] = model
			writes[i].ID = uuid.Must(uuid.NewV7()).String()
		}
		expect.NoError(b, errors.Join(s.Write(b.Context(), writes...)...))
		n -= len(writes)
	}
	b.ResetTimer()
	return s
}

func claim(tb testing.TB, s store.Store, queue string, limit int) []store.Record {
	tb.Helper()
	claimed, err := s.Claim(tb.Context(), store.Claim{Holder: rand.Text()[:14], Lease: time.Minute, Asks: []store.Ask{{Queue: queue, Max: limit}}})
	expect.NoError(tb, err)
	return claimed.Records
}

func remove(tb testing.TB, s store.Store, records []store.Record) {
	tb.Helper()
	writes := make([]store.Write, len(records))
	for i, r := range records {
		writes[i] = store.Write{Op: store.Delete, Record: r}
	}
	expect.NoError(tb, errors.Join(s.Write(tb.Context(), writes...)...))
}

func BenchmarkDrain(b *testing.B) {
	for name, model := range map[string]store.Write{
		"200B":  {Record: store.Record{Kind: "bytes", Data: make([]byte, 200)}},
		"100KB": {Record: store.Record{Kind: "bytes", Data: []byte{0}}, Append: make([]byte, 100_000)},
	} {
		b.Run(name, func(b *testing.B) {
			s := filled(b, b.N, model)
			for left := b.N; left > 0; {
				records := claim(b, s, "message:requests", 256)
				remove(b, s, records)
				left -= len(records)
			}
			b.StopTimer()
		})
	}
}

func BenchmarkCheckpoint(b *testing.B) {
	for name, test := range map[string]struct{ runs, entry int }{"empty": {64, 0}, "2KB": {64, 2048}, "alone": {1, 0}} {
		b.Run(name, func(b *testing.B) {
			s := filled(b, test.runs, store.Write{Record: store.Record{Kind: "run", State: "running", Data: make([]byte, 150)}})
			var writes []store.Write
			for _, r := range claim(b, s, "message:requests", test.runs) {
				writes = append(writes, store.Write{Op: store.Patch, Record: r, Append: make([]byte, test.entry)})
			}
			for done := 0; done < b.N; done += len(writes) {
				expect.NoError(b, errors.Join(s.Write(b.Context(), writes...)...))
				for i := range writes {
					writes[i].Version++
				}
			}
			b.StopTimer()
		})
	}
}
