package groupcommit_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/groupcommit"
	"github.com/subscriber/subscriber/store"
)

// slowDisk takes a second for each commit, and notes the IDs of each.
type slowDisk struct {
	memory  store.Memory
	batches []string
}

func (d *slowDisk) commit(ctx context.Context, batch []store.Write) ([]error, error) {
	var ids []string
	for _, w := range batch {
		ids = append(ids, w.ID)
	}
	d.batches = append(d.batches, strings.Join(ids, " "))
	time.Sleep(time.Second)
	return d.memory.Write(ctx, batch...), nil
}

func create(id string) store.Write { return store.Write{Record: store.Record{ID: id}} }

func TestWritesThatArriveDuringACommitShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := new(slowDisk)
		c := groupcommit.New(disk.commit, 1)
		impatient, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		var wg sync.WaitGroup
		results := make([]string, 5)
		for i, id := range []string{"a", "b", "abandoned", "c", "b"} {
			ctx := t.Context()
			if id == "abandoned" {
				ctx = impatient
			}
			wg.Go(func() { results[i] = fmt.Sprint(c.Write(ctx, create(id))[0]) })
			synctest.Wait()
		}
		wg.Wait()
		expect.Equal(t, "batches", disk.batches, []string{"a", "b c", "b"})
		expect.Equal(t, "results", results, []string{"<nil>", "<nil>", "context deadline exceeded", "<nil>", store.ErrConflict.Error()})
	})
}

func TestOneCallIsSplitWhereItMust(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := new(slowDisk)
		large := create("large")
		large.Append = make([]byte, groupcommit.MaxBytes+1)
		results := groupcommit.New(disk.commit, 1).Write(t.Context(), create("a"), create("b"), create("\x00"), create("c"), large, create("d"), create("d"))
		expect.Equal(t, "batches", disk.batches, []string{"a b", "c", "large", "d", "d"})
		expect.Fails(t, results[2], "not text")
		expect.Is(t, results[6], store.ErrConflict)
	})
}
