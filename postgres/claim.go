package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/subscriber/subscriber/store"
)

// A level is what a claim learns of one priority of one queue.
type level struct {
	queue    string
	priority int
	head     pgtype.Timestamptz // the slot of its first record
	effort   int64              // of finding the head, in index entries
	due      pgtype.Timestamptz // when a record is due
	nextTurn pgtype.Timestamptz // when the queue's rate allows a claim
}

// Claim implements [store.Store].
func (s *Store) Claim(ctx context.Context, c store.Claim) (store.Claimed, error) {
	var claimed store.Claimed
	var notices []string
	var levels []level
	var l level
	var began time.Time
	search := s.floors.begin(c.Prefix)
	statements := []statement{{
		sql:  `SELECT subscriber_begin_claim($1, $2, $3), now()`,
		args: []any{s.sender, c.Holder, c.Recover},
		into: []any{&notices, &began},
	}}
	if len(c.Asks) > 0 {
		statements = append(statements, leasing(c, search, &claimed.Records))
	}
	statements = append(statements, statement{
		sql:     `SELECT * FROM subscriber_next($1, $2, $3, $4)`,
		args:    []any{c.Prefix, lookahead, search.levels, search.floors},
		into:    []any{&l.queue, &l.priority, &l.head, &l.effort, &l.due, &l.nextTurn},
		eachRow: func() { levels = append(levels, l) },
	}, statement{
		sql:  `SELECT clock_timestamp()`,
		into: []any{&claimed.Now},
	})
	if err := s.transact(ctx, statements...); err != nil {
		return store.Claimed{}, err
	}
	if s.listening.Load() == 0 {
		began = began.Add(-commitLag)
	}
	s.floors.finish(search, levels, began)
	s.notice(notices...)
	claimed.Next = summarize(levels, search, claimed.Now)
	return claimed, nil
}

// leasing returns the statement that leases or recovers the claim's records.
func leasing(c store.Claim, search search, records *[]store.Record) statement {
	var queues []string
	var maxima, concurrencies []int64
	var intervals []time.Duration
	most := 0
	for _, ask := range c.Asks {
		most += ask.Max
		queues = append(queues, ask.Queue)
		maxima = append(maxima, int64(ask.Max))
		concurrencies = append(concurrencies, int64(ask.Concurrency))
		intervals = append(intervals, microseconds(ask.Interval))
	}
	horizon := c.Horizon(time.Time{}).Sub(time.Time{})
	if c.Recover {
		return collect(records, most, `SELECT * FROM subscriber_recover($1, $2, $3, $4, $5)`, c.Holder, c.Lease, horizon, queues, c.KeepDue)
	}
	return collect(records, most, `SELECT * FROM subscriber_claim($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`,
		c.Holder, c.Lease, horizon, int64(store.MaxClaimBytes), queues, maxima, concurrencies, intervals, search.levels, search.floors)
}

// summarize joins the levels of each queue.
func summarize(levels []level, search search, now time.Time) map[string]store.Next {
	all := map[string]store.Next{}
	for _, l := range levels {
		in := l.due.Time.Sub(now)
		switch {
		case search.hasFloor(l.name()) && (!l.due.Valid || in > lookahead):
			in = lookahead // the search went no further
		case !l.due.Valid:
			continue
		}
		next, seen := all[l.queue]
		if in <= 0 {
			next.Priority = max(next.Priority, l.priority)
		}
		if l.nextTurn.Valid {
			in = max(in, l.nextTurn.Time.Sub(now))
		}
		if !seen || in < next.In {
			next.In = in
		}
		all[l.queue] = next
	}
	return all
}
