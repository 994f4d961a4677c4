package store

import (
	"context"
	"strings"
	"time"
)

// Claim implements [Store].
func (m *Memory) Claim(_ context.Context, c Claim) (Claimed, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	claimed := Claimed{Now: m.now()}
	for _, ask := range c.Asks {
		for _, r := range m.pick(c, ask, claimed.Now) {
			m.indexes.remove(r)
			if !c.Recover {
				r.Version++
				r.Attempts++
			}
			r.Holder = c.Holder
			if !c.KeepDue {
				r.Due = claimed.Now.Add(c.Lease)
			}
			r.Updated = claimed.Now
			m.indexes.add(r)
			claimed.Records = append(claimed.Records, r.clone(true))
		}
	}
	claimed.Next = m.next(c.Prefix, claimed.Now)
	return claimed, nil
}

// pick returns the records that an ask gets, and spends the queue's rate on them.
func (m *Memory) pick(c Claim, ask Ask, now time.Time) (picked []*Record) {
	if c.Recover {
		for _, r := range m.dueBetween(ask.Queue, time.Time{}, c.Horizon(now), -1) {
			if r.Holder == c.Holder {
				picked = append(picked, r)
			}
		}
		return picked
	}
	leases := 0
	if ask.Concurrency > 0 {
		for _, r := range m.dueBetween(ask.Queue, now.Add(1), c.Horizon(now), -1) {
			if r.Holder != "" {
				leases++
			}
		}
	}
	picked = m.dueBetween(ask.Queue, time.Time{}, now, ask.Admit(now, m.allowed[ask.Queue], leases))
	if ask.Interval > 0 && len(picked) > 0 {
		m.allowed[ask.Queue] = ask.Spend(now, m.allowed[ask.Queue], len(picked))
	}
	return picked
}

// dueBetween returns a queue's first records in the order of claiming, or all of them if limit is negative.
func (m *Memory) dueBetween(queue string, from, to time.Time, limit int) (found []*Record) {
	for priority := MaxPriority; priority >= 0; priority-- {
		records := m.indexes.claimable[level{queue, priority}]
		if records == nil {
			continue
		}
		records.Ascend(&Record{Due: from}, func(r *Record) bool {
			if len(found) == limit || r.Due.After(to) {
				return false
			}
			found = append(found, r)
			return true
		})
	}
	return found
}

func (m *Memory) next(prefix string, now time.Time) map[string]Next {
	all := map[string]Next{}
	for level, records := range m.indexes.claimable {
		if !strings.HasPrefix(level.queue, prefix) {
			continue
		}
		first, _ := records.Min()
		in := max(first.Due.Sub(now), m.allowed[level.queue].Sub(now))
		next, seen := all[level.queue]
		if !seen || in < next.In {
			next.In = in
		}
		if !first.Due.After(now) {
			next.Priority = max(next.Priority, level.priority)
		}
		all[level.queue] = next
	}
	return all
}

// Backlogs implements [Store].
func (m *Memory) Backlogs(_ context.Context, prefix string) (map[string]Backlog, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := map[string]Backlog{}
	for queue, records := range m.indexes.queues {
		if strings.HasPrefix(queue, prefix) {
			oldest, _ := records.Min()
			all[queue] = Backlog{Count: records.Len(), Oldest: oldest.Created}
		}
	}
	return all, nil
}
