package backlog

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const (
	presenceLasts = 8 * time.Second
	announceEvery = 2 * time.Second
	// DeathShowsWithin is how soon the lines of a process that has died are found to be orphans.
	DeathShowsWithin = presenceLasts + 2*time.Second
)

// A presence is a record that says which lines a process serves. During a deploy
// it keeps an old process from taking a new handler's messages for orphans.
type presence struct {
	store *health.Store
	lines atomic.Pointer[[]string]

	lock        wake.Lock // held across calls to the store, and guards the rest
	record      store.Record
	announcedAt time.Time
	announced   *[]string

	others       []string // the lines that other processes serve
	othersReadAt time.Time
}

func (p *presence) init(s *health.Store, prefix string) {
	p.store = s
	p.lock = wake.NewLock()
	p.record = store.Record{ID: "receiver:" + rand.Text(), Kind: "receiver", State: "live", Parent: prefix, Queue: storeio.Expiring}
	p.set(nil)
}

func (p *presence) set(lines []string) { p.lines.Store(&lines) }

// announce writes the record unless it is fresh. A failure is mended by the next call.
func (p *presence) announce(ctx context.Context) {
	p.lock.Lock()
	defer p.lock.Unlock()
	lines := p.lines.Load()
	if lines == p.announced && time.Since(p.announcedAt) < announceEvery {
		return
	}
	p.record.Data, _ = json.Marshal(*lines) // strings always encode
	err := p.store.Write(ctx, store.Write{Record: p.record, After: presenceLasts})
	if errors.Is(err, store.ErrConflict) { // it was swept, or the answer to a write was lost
		if current, lookupErr := p.store.Lookup(ctx, p.record.ID); lookupErr == nil {
			p.record.Version = current.Version
			err = p.store.Write(ctx, store.Write{Record: p.record, After: presenceLasts})
		}
	}
	if err == nil {
		p.record.Version++
		p.announced = lines
		p.announcedAt = time.Now()
	}
}

// withdraw removes the record. If that fails, it lapses.
func (p *presence) withdraw(ctx context.Context) {
	p.lock.Lock()
	defer p.lock.Unlock()
	if p.record.Version > 0 {
		_ = p.store.Write(ctx, store.Write{Op: store.Delete, Record: p.record})
	}
}

// unserved returns those of the lines that no live process serves. now is on the store's clock.
func (p *presence) unserved(ctx context.Context, lines map[string]time.Duration, now time.Time) (orphans []string) {
	ours := *p.lines.Load()
	for line := range lines {
		if !slices.Contains(ours, line) {
			orphans = append(orphans, line)
		}
	}
	if orphans == nil {
		return nil
	}
	p.lock.Lock()
	defer p.lock.Unlock()
	servedByOthers := func(line string) bool { return slices.Contains(p.others, line) }
	// Only a fresh reading may say that a line is an orphan, since its process may just have started.
	isOrphan := func(line string) bool { return !servedByOthers(line) }
	if slices.ContainsFunc(orphans, isOrphan) || time.Since(p.othersReadAt) > time.Second {
		if p.readOthers(ctx, now) != nil {
			return nil
		}
	}
	return slices.DeleteFunc(orphans, servedByOthers)
}

func (p *presence) readOthers(ctx context.Context, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, health.StoreTimeout)
	defer cancel()
	var others []string
	filter := store.Filter{Kind: p.record.Kind, State: p.record.State, Parent: p.record.Parent, Limit: 100}
	for r, err := range storeio.Walk(ctx, p.store.Store, filter) {
		if err != nil {
			return err
		}
		var lines []string
		if r.ID != p.record.ID && r.Holder == "" && r.Due.After(now) && json.Unmarshal(r.Data, &lines) == nil {
			others = append(others, lines...)
		}
	}
	p.others = others
	p.othersReadAt = time.Now()
	return nil
}
