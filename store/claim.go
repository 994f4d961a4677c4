package store

import "time"

// A Claim asks for due records of some queues. With no Asks it only reads [Claimed.Next].
type Claim struct {
	// Holder names the leases. A claim may have that of an earlier one, and Recover then finds the records of both.
	Holder string
	Lease  time.Duration
	Asks   []Ask
	// Prefix selects the queues to report on in [Claimed.Next]. Every Ask's queue begins with it.
	Prefix string
	// Recover is for a claim whose answer was lost. Nothing new is leased. The
	// records of the asked queues that Holder still has, even if their leases
	// have ended, are renewed and returned, with Version and Attempts as they are.
	Recover bool
	// KeepDue, with Recover, finds the records and does not renew their leases.
	KeepDue bool
}

// An Ask is a claim's request to one queue. Its limits hold across all processes.
type Ask struct {
	Queue       string
	Max         int           // from 1 to MaxBatch
	Concurrency int           // the most live leases the queue may have; 0 for no limit
	Interval    time.Duration // the time between two claimed records; 0 for no limit
}

// Claimed is the answer to a [Claim].
type Claimed struct {
	// Records are as they are after the claim, with their logs: held, due when the
	// lease ends, and with Version and Attempts one higher. Those of one queue
	// come by falling Priority, then by their former Due, then by Created. There
	// may be fewer than there could be, and they stop at about [MaxClaimBytes].
	Records []Record
	// Next has each queue under the claim's Prefix that has records which are not Blocked.
	Next map[string]Next
	Now  time.Time // on the store's clock
}

// MaxClaimBytes is the size of data and logs after which a claim takes no more records.
const MaxClaimBytes = 16 << 20

// Next says what a queue has for the next claim.
type Next struct {
	// In is how long it is until a record is due and the queue's rate allows a
	// claim. It is negative when that is overdue.
	In time.Duration
	// Priority is the highest among the records that are due, or 0.
	Priority int
}

// A timer cannot wake a worker for every record of a fast queue, so such a
// queue may catch up on this much unused time at once.
const catchUp = 20 * time.Millisecond

// Horizon is a time that no live lease reaches, which bounds the search for
// them: a live lease is a record with a Holder and now < Due <= Horizon(now).
func (c Claim) Horizon(now time.Time) time.Time { return now.Add(2*c.Lease + time.Minute) }

// Limited reports whether the claims of the queue must take turns.
func (a Ask) Limited() bool { return a.Concurrency > 0 || a.Interval > 0 }

// Admit returns how many records the limits allow, given the queue's live
// leases and its next allowed time, which is zero at first.
func (a Ask) Admit(now, allowed time.Time, leases int) int {
	n := a.Max
	if a.Concurrency > 0 {
		n = min(n, a.Concurrency-leases)
	}
	if a.Interval > 0 {
		from := a.from(now, allowed)
		if now.Before(from) {
			return 0
		}
		n = min(n, 1+int(now.Sub(from)/a.Interval))
	}
	return max(n, 0)
}

// Spend returns the queue's next allowed time once n records are claimed.
func (a Ask) Spend(now, allowed time.Time, n int) time.Time {
	return a.from(now, allowed).Add(time.Duration(n) * a.Interval)
}

// from returns the time from which turns are counted. It ignores a next allowed
// time that is further off than this rate can set, since a slower rate left it.
func (a Ask) from(now, allowed time.Time) time.Time {
	earliest := now.Add(-max(catchUp-a.Interval, 0))
	if allowed.Before(earliest) || allowed.Sub(now) > a.Interval+time.Second {
		return earliest
	}
	return allowed
}
