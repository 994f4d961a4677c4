package sqlite

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

// Claim implements [store.Store].
func (s *Store) Claim(ctx context.Context, claim store.Claim) (store.Claimed, error) {
	var claimed store.Claimed
	err := s.use(ctx, func(f *file) error {
		return f.submit(ctx, &job{mayNotWrite: true, run: func(w *writer) { claimed = w.claim(claim) }})
	})
	if err != nil {
		return store.Claimed{}, err
	}
	return claimed, nil
}

// A lane is the records of one queue at one level that is not blocked.
type lane struct {
	level level
	first int64 // the earliest due time
}

// survey returns the lanes that have records, by rising level, for each queue
// from one name on for as long as within holds. It costs a seek for each, however long they are.
func (c *conn) survey(from string, within func(queue string) bool) map[string][]lane {
	lanes := map[string][]lane{}
	queue, next := from, level(0)
	for found := true; found; {
		found = false
		for row := range c.sql(`SELECT queue, level, due FROM items WHERE queue != '' AND (queue, level) >= (?, ?)
			ORDER BY queue, level, due LIMIT 1`).text(queue).int(int64(next)).rows {
			queue = row.ColumnText(0)
			found = within(queue)
			l := lane{level: level(row.ColumnInt64(1)), first: row.ColumnInt64(2)}
			next = max(l.level+1, 0)
			if found && !l.level.blocked() {
				lanes[queue] = append(lanes[queue], l)
			}
		}
	}
	return lanes
}

// allowedTimes returns when the rate of each queue under a prefix next allows a claim.
func (c *conn) allowedTimes(prefix string) map[string]int64 {
	allowed := map[string]int64{}
	for row := range c.sql(`SELECT queue, allowed FROM rates WHERE queue >= ? AND queue < ?`).text(prefix).text(afterPrefix(prefix)).rows {
		allowed[row.ColumnText(0)] = row.ColumnInt64(1)
	}
	return allowed
}

// afterPrefix sorts after all UTF-8 that begins with prefix, and before the rest that follows prefix.
func afterPrefix(prefix string) string { return prefix + "\xff" }

// A claiming is one claim in progress.
type claiming struct {
	writer  *writer
	claim   store.Claim
	now     time.Time
	allowed map[string]int64
	records []store.Record
	bytes   int
}

func (w *writer) claim(claim store.Claim) store.Claimed {
	lanes := w.conn.survey(claim.Prefix, func(queue string) bool { return strings.HasPrefix(queue, claim.Prefix) })
	c := claiming{writer: w, claim: claim, now: time.Unix(0, w.clock.now), allowed: w.conn.allowedTimes(claim.Prefix)}
	for _, ask := range claim.Asks {
		before := len(c.records)
		if claim.Recover {
			c.recover(ask, lanes[ask.Queue])
		} else {
			c.serve(ask, lanes[ask.Queue])
		}
		if len(c.records) > before {
			lanes[ask.Queue] = w.conn.survey(ask.Queue, func(queue string) bool { return queue == ask.Queue })[ask.Queue]
			w.reserve.lastClaim = c.now
		}
	}
	next := make(map[string]store.Next, len(lanes))
	for queue, lanes := range lanes {
		next[queue] = c.next(queue, lanes)
	}
	return store.Claimed{Records: c.records, Next: next, Now: c.now}
}

func (c *claiming) next(queue string, lanes []lane) (next store.Next) {
	now := c.now.UnixNano()
	first := int64(math.MaxInt64)
	for _, l := range lanes {
		first = min(first, l.first)
		if l.first <= now {
			next.Priority = l.level.priority()
		}
	}
	next.In = time.Duration(max(first, c.allowed[queue]) - now)
	return next
}

const (
	inLane = `SELECT ` + columns + ` FROM items WHERE queue != '' AND queue = ?1 AND due <= ?3 AND level = ?2`
	// A record whose lease has ended is in the lane before that of its priority's free records.
	inBothLanes = inLane + ` UNION ALL ` + inLane + ` - 1`
	inOrder     = ` ORDER BY due, created`
)

func (c *claiming) serve(ask store.Ask, lanes []lane) {
	now := c.now.UnixNano()
	isDue := func(l lane) bool { return l.first <= now }
	if !slices.ContainsFunc(lanes, isDue) {
		return
	}
	conn := c.writer.conn
	allowed := time.Unix(0, c.allowed[ask.Queue])
	admitted := ask.Admit(c.now, allowed, c.liveLeases(ask, lanes))
	taken := 0
	served := -1 // the last priority
	for _, l := range slices.Backward(lanes) {
		if !isDue(l) || l.level.priority() == served || taken == admitted {
			continue
		}
		served = l.level.priority()
		free := levelOf(&store.Record{Priority: served})
		hasLapsedLease := func(l lane) bool { return l.level == free-1 && isDue(l) }
		sql := inLane + inOrder
		if slices.ContainsFunc(lanes, hasLapsedLease) {
			sql = inBothLanes + inOrder
		}
		taken += c.lease(conn.sql(sql).text(ask.Queue).int(int64(free)).int(now), admitted-taken)
		if c.bytes >= store.MaxClaimBytes {
			break
		}
	}
	if ask.Interval > 0 && taken > 0 {
		c.allowed[ask.Queue] = ask.Spend(c.now, allowed, taken).UnixNano()
		conn.sql(`REPLACE INTO rates VALUES (?, ?)`).text(ask.Queue).int(c.allowed[ask.Queue]).run()
	}
}

func (c *claiming) liveLeases(ask store.Ask, lanes []lane) (leases int) {
	for _, l := range lanes {
		if ask.Concurrency > 0 && l.level.held() {
			leases += int(c.writer.conn.sql(`SELECT count(*) FROM items WHERE queue != '' AND queue = ? AND level = ? AND due > ?`).
				text(ask.Queue).int(int64(l.level)).int(c.now.UnixNano()).number())
		}
	}
	return leases
}

func (c *claiming) recover(ask store.Ask, lanes []lane) {
	for _, l := range slices.Backward(lanes) {
		if l.level.held() {
			q := c.writer.conn.sql(inLane + ` AND holder = ?4` + inOrder)
			c.lease(q.text(ask.Queue).int(int64(l.level)).int(math.MaxInt64).blob(padHolder(c.claim.Holder)), math.MaxInt)
		}
	}
}

// lease takes up to limit of the records that a query finds, and returns how many.
func (c *claiming) lease(found query, limit int) int {
	w := c.writer
	now, due := c.now, c.now.Add(c.claim.Lease)
	increase := 1
	if c.claim.Recover {
		increase = 0
	}
	var taken []int64
	var r store.Record
	for row := range found.rows {
		h := scan(row, &r)
		w.conn.loadBlobs(&r, h.blobs, true)
		r.Version += int64(increase)
		r.Attempts += increase
		r.Holder = c.claim.Holder
		if !c.claim.KeepDue {
			r.Due = due
			r.Updated = now
		}
		c.records = storeio.Append(c.records, &r, limit)
		h.version = r.Version
		h.level = levelOf(&r)
		w.remember(r.ID, h)
		taken = append(taken, h.created)
		c.bytes += storeio.Size(&r)
		if len(taken) == limit || c.bytes >= store.MaxClaimBytes && !c.claim.Recover {
			break
		}
	}
	if len(taken) == 0 || c.claim.KeepDue {
		return len(taken)
	}
	update := w.conn.sql(`UPDATE OR FAIL items SET version = version + ?1, attempts = attempts + ?1, level = ?2, holder = ?3, due = ?4, updated = ?5 WHERE created BETWEEN ?6 AND ?7`).
		int(int64(increase)).int(int64(levelOf(&r))).blob(padHolder(r.Holder)).int(due.UnixNano()).int(now.UnixNano())
	update.runOnRows(taken)
	return len(taken)
}
