package storeio_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

// slow takes a second for each commit, and notes their sizes.
type slow struct {
	store.Memory
	commits []int
}

func (s *slow) Write(ctx context.Context, writes []store.Write) ([]error, error) {
	s.commits = append(s.commits, len(writes))
	time.Sleep(time.Second)
	return s.Memory.Write(ctx, writes)
}

func create(id string, size int) store.Write {
	return store.Write{Record: store.Record{ID: id, Data: make([]byte, size)}}
}

func TestWritesDuringACommitShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := new(slow), time.Now()
		w := storeio.NewWriter(s)
		var wg sync.WaitGroup
		for i := range 50 {
			wg.Go(func() { expect.Equal(t, "result", w.Write(t.Context(), create(fmt.Sprint(i), 1)), nil) })
			synctest.Wait()
		}
		wg.Wait()
		expect.Equal(t, "commits", s.commits, []int{1, 49})
		expect.Equal(t, "time", time.Since(start), 2*time.Second)
	})
}

func TestBatchesKeepTheStoresLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(slow)
		writes := []store.Write{create("a", 1), create("a", 1), create("big", store.MaxBatchBytes), create("bad\x00", 1), create(strings.Repeat("x", store.MaxID+1), 1)}
		for i := range store.MaxBatch + 1 {
			writes = append(writes, create(fmt.Sprint(i), 1))
		}
		results := storeio.NewWriter(s).WriteAll(t.Context(), writes)
		expect.Equal(t, "commits", s.commits, []int{1, 1, 1, store.MaxBatch, 1})
		expect.Is(t, results[1], store.ErrConflict)
		expect.Fails(t, results[3], "not text")
		expect.Is(t, results[4], store.ErrTooLarge)
		expect.NoError(t, errors.Join(append(results[5:], results[0], results[2])...))
	})
}
