package firestore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"cloud.google.com/go/firestore"
	"golang.org/x/sync/errgroup"

	"github.com/subscriber/subscriber/store"
)

const asksInFlight = 16

// A queueDocument holds a limited queue's rate, and makes its claims take turns.
type queueDocument struct {
	Queue   string    `firestore:"queue"`
	Allowed time.Time `firestore:"allowed"`
	Turns   int64     `firestore:"turns"` // a write that changed nothing would keep the update time
}

// Claim implements [store.Store]. From each queue it takes no more than fits
// in one commit: 250 records, or about 4 MB.
func (s *Store) Claim(ctx context.Context, c store.Claim) (store.Claimed, error) {
	db, err := s.ready(ctx)
	if err != nil {
		return store.Claimed{}, explain(err)
	}
	claim := &claim{db: db, terms: c}
	claimed, err := claim.run(ctx)
	if err != nil {
		return store.Claimed{}, explain(err)
	}
	return claimed, nil
}

// A claim is one call of Claim. Each queue's leases are a commit of their own.
type claim struct {
	db     *db
	terms  store.Claim
	survey survey
	bytes  atomic.Int64 // of the records that are taken, or about to be
}

func (c *claim) run(ctx context.Context) (claimed store.Claimed, err error) {
	if c.terms.Recover {
		claimed.Records, err = c.renewHeld(ctx)
	} else {
		claimed.Records, err = c.serveAll(ctx)
	}
	if err != nil {
		return claimed, err
	}
	if c.terms.Recover || len(claimed.Records) > 0 {
		if err := c.look(ctx); err != nil {
			return claimed, err
		}
	}
	claimed.Now = c.survey.now
	claimed.Next, err = c.db.next(ctx, c.survey)
	return claimed, err
}

func (c *claim) look(ctx context.Context) error {
	return untilFresh(ctx, func() (err error) {
		c.survey, err = c.db.survey(ctx, c.terms.Prefix)
		return err
	})
}

// renewHeld renews the holder's leases in the asked queues.
func (c *claim) renewHeld(ctx context.Context) (records []store.Record, _ error) {
	err := untilFresh(ctx, func() error {
		held, err := loadAll(c.db.heldBy(c.terms.Holder).Documents(ctx).GetAll())
		if err != nil {
			return err
		}
		held = slices.DeleteFunc(held, func(l *loaded) bool {
			return !slices.ContainsFunc(c.terms.Asks, func(ask store.Ask) bool { return ask.Queue == l.doc.Queue })
		})
		slices.SortFunc(held, func(a, b *loaded) int {
			return cmp.Or(cmp.Compare(a.doc.Rank, b.doc.Rank), a.doc.Due.Compare(b.doc.Due), a.doc.Created.Compare(b.doc.Created))
		})
		records, err = c.db.withLogs(ctx, held)
		if err != nil || c.terms.KeepDue {
			return err
		}
		var changes []change
		weight := 0
		for i, l := range held {
			changes = append(changes, c.lease(l, readTime(l.snap)))
			records[i].Due = l.doc.Due
			records[i].Updated = l.doc.Updated
			weight += l.doc.weight()
			if weight >= maxCommitBytes || len(changes) == maxCommitRecords {
				if err := c.db.commit(ctx, changes); err != nil {
					return err
				}
				changes = nil
				weight = 0
			}
		}
		return c.db.commit(ctx, changes)
	})
	return records, err
}

func (c *claim) serveAll(ctx context.Context) ([]store.Record, error) {
	if err := c.look(ctx); err != nil {
		return nil, err
	}
	taken := make([][]store.Record, len(c.terms.Asks))
	var group errgroup.Group
	group.SetLimit(asksInFlight)
	for i, ask := range c.terms.Asks {
		if len(c.survey.dueRanks(ask.Queue)) == 0 {
			continue
		}
		group.Go(func() error {
			return untilFresh(ctx, func() (err error) {
				taken[i], err = c.takeDue(ctx, ask)
				return err
			})
		})
	}
	err := group.Wait()
	return slices.Concat(taken...), err
}

func (c *claim) takeDue(ctx context.Context, ask store.Ask) ([]store.Record, error) {
	if ask.Limited() {
		return c.takeInTurn(ctx, ask)
	}
	due, err := c.due(ctx, ask.Queue, ask.Max)
	if err != nil || len(due) == 0 {
		return nil, err
	}
	return c.take(ctx, due, readTime(due[0].snap))
}

// takeInTurn reads the queue's document first, so that the commit fails if another claim came after it.
func (c *claim) takeInTurn(ctx context.Context, ask store.Ask) ([]store.Record, error) {
	snap, err := c.db.read(ctx, c.db.queues.Doc(hash(ask.Queue)))
	if err != nil {
		return nil, err
	}
	now := readTime(snap)
	queue := queueDocument{Queue: ask.Queue}
	if snap.Exists() {
		if err := snap.DataTo(&queue); err != nil {
			return nil, err
		}
	}
	leases := 0
	if ask.Concurrency > 0 {
		live := c.db.leasesEnding(ask.Queue, now, c.terms.Horizon(now))
		leases, err = count(ctx, live.Limit(ask.Concurrency))
		if err != nil {
			return nil, err
		}
	}
	due, err := c.due(ctx, ask.Queue, ask.Admit(now, queue.Allowed, leases))
	if err != nil || len(due) == 0 {
		return nil, err
	}
	queue.Turns++
	if ask.Interval > 0 {
		// The service keeps microseconds, and rounding down would pass the rate.
		queue.Allowed = ask.Spend(now, queue.Allowed, len(due)).Add(time.Microsecond - 1).Truncate(time.Microsecond)
	}
	turn := create(snap.Ref, queue)
	if snap.Exists() {
		turn = update(snap, field("allowed", queue.Allowed), field("turns", queue.Turns))
	}
	return c.take(ctx, due, now, turn)
}

func sizeOf(records ...*loaded) (size int64) {
	for _, l := range records {
		size += int64(len(l.doc.Data) + l.doc.Log.size())
	}
	return size
}

// due returns the first records of a queue that were due at the survey, and counts them against the claim's bytes.
func (c *claim) due(ctx context.Context, queue string, limit int) (due []*loaded, _ error) {
	limit = min(limit, maxCommitRecords)
	weight := 0
	hasRoom := func() bool {
		return len(due) < limit && weight < maxCommitBytes && c.bytes.Load() < store.MaxClaimBytes
	}
	for _, rank := range c.survey.dueRanks(queue) {
		if !hasRoom() {
			break
		}
		q := c.db.dueAt(queue, rank, c.survey.now).Limit(limit - len(due))
		err := scan(ctx, q, func(snap *firestore.DocumentSnapshot) (bool, error) {
			l, err := load(snap)
			if err != nil {
				return false, err
			}
			// A record whose priority has just changed can be found twice, and its first reading fails the commit.
			if !slices.ContainsFunc(due, func(other *loaded) bool { return other.doc.ID == l.doc.ID }) {
				due = append(due, l)
				weight += l.doc.weight()
				c.bytes.Add(sizeOf(l))
			}
			return hasRoom(), nil
		})
		if err != nil {
			return nil, err
		}
	}
	return due, nil
}

// take begins a new attempt at each of the records.
func (c *claim) take(ctx context.Context, due []*loaded, now time.Time, changes ...change) ([]store.Record, error) {
	name := commitName()
	for _, l := range due {
		l.doc.Version++
		l.doc.Attempts++
		l.doc.Claim = name
		changes = append(changes, c.lease(l, now))
	}
	records, err := c.db.withLogs(ctx, due)
	if err == nil {
		err = c.db.commit(ctx, changes)
	}
	if errors.Is(err, errStale) {
		// The commit may have been applied all the same.
		first, readErr := c.db.loadRecords(ctx, []string{due[0].doc.ID})
		if readErr != nil {
			return nil, readErr
		}
		if first[0].doc.Claim == name {
			return records, nil
		}
		c.bytes.Add(-sizeOf(due...))
	}
	return records, err
}

func (c *claim) lease(l *loaded, now time.Time) change {
	l.doc.Holder = c.terms.Holder
	l.doc.Due = now.Add(c.terms.Lease).Truncate(time.Microsecond)
	l.doc.Updated = now
	return update(l.snap, l.doc.fields()...)
}
