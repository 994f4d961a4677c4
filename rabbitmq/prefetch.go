package rabbitmq

import (
	"cmp"
	"math"
	"sync"
	"time"
)

const (
	maxPrefetch = math.MaxUint16
	// firstPrefetch serves a caller that has not said how many messages it works on.
	firstPrefetch = 16
	// minSpare messages beyond the slots hide the broker's round trip from a quick serial handler.
	minSpare = 8
	// spareWait is the longest that a spare message should wait for a slot.
	spareWait = 5 * time.Minute

	// The broker's consumer_timeout is 30 minutes by default, and is checked once a
	// minute. AMQP does not tell its value, and before 4.3 a consumer cannot set it.
	withinTimeout = 28 * time.Minute
	pastTimeout   = 32 * time.Minute
)

// prefetchFor returns the slots plus some spare messages, but no more of those
// than the slots would start within spareWait.
func prefetchFor(slots int, longest time.Duration) int {
	slots = min(max(slots, 1), maxPrefetch)
	spare := max(slots, minSpare)
	if longest > 0 {
		rounds := int(min(spareWait/longest, minSpare))
		spare = min(spare, rounds*slots)
	}
	return min(slots+spare, maxPrefetch)
}

// staleAfterFor returns how long a message may wait, and still leave a handler with this timeout the time to finish.
func staleAfterFor(longest time.Duration) time.Duration {
	if longest <= 0 || longest > withinTimeout {
		return withinTimeout / 2 // the timeout says nothing of the real length
	}
	return max(withinTimeout-longest, spareWait)
}

// A prefetchPolicy says what prefetch a consumer should have, and how long its
// messages may wait. It outlasts connections.
type prefetchPolicy struct {
	mu         sync.Mutex
	configured int // 0 if the caller has not said
	grown      int // the latest raised prefetch, or 0
	ceiling    int // 0 unless messages have gone stale
	staleAfter time.Duration
	// longTimeout means that the broker has let a message stay past the default consumer_timeout.
	longTimeout bool
}

func (p *prefetchPolicy) configure(n int, staleAfter time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.configured = n
	p.staleAfter = staleAfter
}

// initial returns the prefetch of a connection's first consumer.
func (p *prefetchPolicy) initial() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return min(cmp.Or(p.configured, p.grown, firstPrefetch), cmp.Or(p.ceiling, maxPrefetch))
}

// wanted returns the prefetch for a caller that could use demand messages,
// while some that it has released are parked here and take up room.
func (p *prefetchPolicy) wanted(demand, parked int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := cmp.Or(p.configured, demand)
	if p.ceiling > 0 {
		n = min(n, 2*p.ceiling)
	}
	return min(n+parked, maxPrefetch)
}

// isStale reports whether a message has waited too long to be started. If so,
// the handlers are too slow for anything to be fetched ahead.
func (p *prefetchPolicy) isStale(age time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if age > pastTimeout {
		p.longTimeout = true
	}
	if age <= p.staleAfter || p.longTimeout {
		return false
	}
	p.ceiling = 1
	return true
}

// grew records a raised prefetch, which lifts the ceiling step by step.
func (p *prefetchPolicy) grew(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.grown = n
	if p.ceiling > 0 {
		p.ceiling = n
	}
}
