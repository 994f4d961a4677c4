package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const (
	// maxData keeps a statement well under the server's limit of 1 GB for a value.
	maxData = 256 << 20
	// longestBusyPause ends the pauses between the tries of a busy write, which double from 1 ms.
	longestBusyPause = 128 * time.Millisecond
)

// Write implements [store.Store].
func (s *Store) Write(ctx context.Context, writes ...store.Write) []error {
	return outlastBusy(ctx, writes, s.committer.Write)
}

// outlastBusy repeats busy writes for a moment. A batch skips every locked row,
// but most locks belong to another batch or a claim, which is about to commit.
func outlastBusy(ctx context.Context, writes []store.Write, write func(context.Context, ...store.Write) []error) []error {
	results := write(ctx, writes...)
	for pause := time.Millisecond; pause <= longestBusyPause; pause *= 2 {
		var busy []store.Write
		var positions []int
		for i, result := range results {
			if errors.Is(result, store.ErrBusy) {
				busy = append(busy, writes[i])
				positions = append(positions, i)
			}
		}
		if len(busy) == 0 || !wake.Sleep(ctx, pause) {
			break
		}
		for i, result := range write(ctx, busy...) {
			results[positions[i]] = result
		}
	}
	return results
}

func (s *Store) commitBatch(ctx context.Context, batch []store.Write) ([]error, error) {
	results, notices, err := writeBatch(ctx, s.runAlone, s.sender, batch)
	s.notice(notices...)
	return results, err
}

const writeSQL = `SELECT * FROM subscriber_write($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)`

// writeBatch applies one batch of a group commit.
func writeBatch(ctx context.Context, run runner, sender string, batch []store.Write) (results []error, notices []string, err error) {
	results = make([]error, len(batch))
	// A write that is this large always has a batch to itself.
	if size := len(batch[0].Data) + len(batch[0].Append); size > maxData {
		results[0] = fmt.Errorf("postgres: a write of %d bytes is %w: the limit is %d", size, store.ErrTooLarge, maxData)
		return results, nil, nil
	}
	var conflicts, busy []int64
	err = run(ctx, statement{sql: writeSQL, args: writeArgs(sender, batch), into: []any{&conflicts, &busy, &notices}})
	if err != nil {
		return nil, nil, err
	}
	for _, n := range conflicts {
		results[n-1] = store.ErrConflict
	}
	for _, n := range busy {
		results[n-1] = store.ErrBusy
	}
	return results, notices, nil
}

// columns is a batch as subscriber_write takes it. A column stays nil until a write needs it.
type columns struct {
	ops, ids, kinds, names, parents, states, queues, holders, keys []string
	versions, priorities, attempts                                 []int64
	repeatedKeys                                                   []bool // an earlier write creates a record with the key
	delays                                                         []time.Duration
	data, entries                                                  [][]byte
}

var opNames = [...]string{store.Put: "put", store.Patch: "patch", store.Renew: "renew", store.Delete: "delete"}

func writeArgs(sender string, batch []store.Write) []any {
	c := columns{ids: make([]string, len(batch))}
	createdKeys := map[string]bool{}
	for i := range batch {
		w := &batch[i]
		at := position{index: i, batchSize: len(batch)}
		op := opNames[w.Op]
		if w.Op == store.Put && w.Version == 0 {
			op = "create"
			set(&c.kinds, at, w.Kind)
			set(&c.names, at, w.Name)
			set(&c.parents, at, w.Parent)
			set(&c.repeatedKeys, at, createdKeys[w.Key])
			createdKeys[w.Key] = w.Key != ""
		}
		c.ids[i] = w.ID
		set(&c.ops, at, op)
		set(&c.versions, at, w.Version)
		if w.Op == store.Put {
			set(&c.states, at, w.State)
			set(&c.queues, at, w.Queue)
			set(&c.priorities, at, int64(min(max(w.Priority, 0), store.MaxPriority)))
			set(&c.holders, at, w.Holder)
			set(&c.keys, at, w.Key)
		}
		if w.Op == store.Put || w.Op == store.Renew {
			set(&c.delays, at, microseconds(w.After))
		}
		if w.Op == store.Put || w.Op == store.Patch {
			set(&c.attempts, at, int64(w.Attempts))
			if w.Data != nil {
				place(&c.data, at, w.Data)
			}
			if len(w.Append) > 0 {
				place(&c.entries, at, w.Append)
			}
		}
	}
	return []any{
		sender, c.ops, c.ids, c.versions, c.kinds, c.names, c.parents, c.states, c.queues, c.priorities,
		c.holders, c.attempts, c.keys, c.repeatedKeys, c.delays, c.data, c.entries,
	}
}

// A position says where in its batch a write is.
type position struct{ index, batchSize int }

// set leaves a zero value out, since the server reads the missing end of a column as zeros.
func set[T comparable](column *[]T, at position, value T) {
	var zero T
	if value != zero {
		place(column, at, value)
	}
}

// place adds a column's value after zeros for the positions that were left out.
func place[T any](column *[]T, at position, value T) {
	if *column == nil {
		*column = make([]T, 0, at.batchSize)
	}
	*column = append((*column)[:at.index], value)
}

// microseconds rounds away from zero to what the server can hold, so that a duration keeps its sign.
func microseconds(d time.Duration) time.Duration {
	switch rounded := d.Truncate(time.Microsecond); {
	case rounded < d:
		return rounded + time.Microsecond
	case rounded > d:
		return rounded - time.Microsecond
	default:
		return d
	}
}
