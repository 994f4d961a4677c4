// Package pause keeps the names of the paused handlers, recipes and schedules
// in a store, where they hold for every process and through restarts.
package pause

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const (
	recordID = "pauses"
	// MaxAge is how long a process may go by what it last read.
	MaxAge      = 500 * time.Millisecond
	readTimeout = 2 * time.Second
)

// A Set says since when each name has been paused. A name stands for the
// handler, the recipe and the schedule that have it.
type Set map[string]time.Time

// Has reports whether a name is paused.
func (s Set) Has(name string) bool {
	_, paused := s[name]
	return paused
}

// Read returns the pauses that a store has.
func Read(ctx context.Context, s store.Store) (Set, error) {
	_, set, err := read(ctx, s)
	return set, err
}

func read(ctx context.Context, s store.Store) (store.Record, Set, error) {
	record, err := storeio.Lookup(ctx, s, recordID)
	set := Set{}
	if err != nil || record.Version == 0 {
		return record, set, err
	}
	if err := json.Unmarshal(record.Data, &set); err != nil {
		return record, nil, fmt.Errorf("the record of pauses is damaged: %w", err)
	}
	return record, set, nil
}

// Change pauses or resumes a name, and reports whether it was not so already.
// A pause holds in every process by the time that it returns.
func Change(ctx context.Context, s store.Store, name string, paused bool) (changed bool, _ error) {
	changed, err := write(ctx, s, name, paused)
	if changed && paused {
		wake.Sleep(ctx, MaxAge)
	}
	return changed, err
}

func write(ctx context.Context, s store.Store, name string, paused bool) (changed bool, _ error) {
	for {
		record, set, err := read(ctx, s)
		if err != nil || set.Has(name) == paused {
			return false, err
		}
		if paused {
			set[name] = time.Now()
		} else {
			delete(set, name)
		}
		record.ID = recordID
		record.Data, err = json.Marshal(set)
		if err != nil {
			return false, err
		}
		err = s.Write(ctx, store.Write{Record: record})[0]
		if !errors.Is(err, store.ErrConflict) {
			return err == nil, err
		}
	}
}

// A Cache answers from a reading that is at most MaxAge old. It reads only when
// it is asked, so an idle process makes no calls. It is safe for concurrent use.
type Cache struct {
	store   store.Store
	reading wake.Lock
	latest  atomic.Pointer[reading]
}

type reading struct {
	set     Set
	expires time.Time
}

// NewCache returns a cache of the pauses in s.
func NewCache(s store.Store) *Cache {
	c := &Cache{store: s, reading: wake.NewLock()}
	c.latest.Store(new(reading))
	return c
}

// Get returns the pauses, which the caller must not change. While the store
// fails, those are the ones that it last gave.
func (c *Cache) Get(ctx context.Context) Set {
	if latest := c.latest.Load(); time.Now().Before(latest.expires) {
		return latest.set
	}
	c.reading.Lock()
	defer c.reading.Unlock()
	latest := c.latest.Load()
	if time.Now().Before(latest.expires) {
		return latest.set
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
	defer cancel()
	start := time.Now()
	set, err := Read(ctx, c.store)
	if err != nil {
		set = latest.set
	}
	// Against a slow store, callers must not spend all their time on reading.
	age := min(time.Since(start), MaxAge/2)
	c.latest.Store(&reading{set, time.Now().Add(MaxAge - age)})
	return set
}
