package store

import "time"

// A Claim asks for due records of one queue.
type Claim struct {
	Queue string
	Max   int // at most MaxBatch
	Lease time.Duration

	Concurrency int           // the most live leases the queue may have; 0 for no limit
	Interval    time.Duration // the time between two claimed records; 0 for no limit
}

// A timer cannot wake a worker for every record of a fast queue, so such a
// queue may catch up on this much unused time at once.
const catchUp = 20 * time.Millisecond

// Limited reports whether the claim must be serialised with the queue's others.
func (c Claim) Limited() bool { return c.Concurrency > 0 || c.Interval > 0 }

// Horizon is a time that no live lease reaches, which bounds the search for
// them: a live lease is a Leased record with now < Due <= Horizon(now).
func (c Claim) Horizon(now time.Time) time.Time { return now.Add(2*c.Lease + time.Minute) }

// Admit returns how many records the limits allow, given the queue's live
// leases and its next allowed time, which is zero at first.
func (c Claim) Admit(now, allowed time.Time, leases int) int {
	n := c.Max
	if c.Concurrency > 0 {
		n = min(n, c.Concurrency-leases)
	}
	if c.Interval > 0 {
		if now.Before(c.from(now, allowed)) {
			return 0
		}
		n = min(n, 1+int(now.Sub(c.from(now, allowed))/c.Interval))
	}
	return max(n, 0)
}

// Spend returns the queue's next allowed time once n records are claimed.
func (c Claim) Spend(now, allowed time.Time, n int) time.Time {
	return c.from(now, allowed).Add(time.Duration(n) * c.Interval)
}

// from ignores a next allowed time that only a slower rate can have set.
func (c Claim) from(now, allowed time.Time) time.Time {
	if earliest := now.Add(-max(catchUp-c.Interval, 0)); allowed.Before(earliest) || allowed.Sub(now) > c.Interval+time.Second {
		return earliest
	}
	return allowed
}
