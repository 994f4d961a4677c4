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
)

// timing holds the times that follow from the broker's settings.
type timing struct {
	// staleAfter is the age at which a prefetched message is no longer started,
	// since too little of the broker's consumer_timeout is left for its handler.
	staleAfter time.Duration
	// consumerTimeout is the broker's default, plus the minute between its checks.
	consumerTimeout time.Duration
	// renewEvery is how often wait queues with retries in them are marked as in use.
	renewEvery time.Duration
}

var defaultTiming = timing{staleAfter: 5 * time.Minute, consumerTimeout: 32 * time.Minute, renewEvery: 2 * time.Second}

// prefetchFor returns the slots plus some spare messages, but no more of those
// than the slots would start before they are stale.
func prefetchFor(slots int, longest time.Duration) int {
	slots = min(max(slots, 1), maxPrefetch)
	spare := max(slots, minSpare)
	if longest > 0 {
		rounds := int(min(defaultTiming.staleAfter/longest, minSpare))
		spare = min(spare, rounds*slots)
	}
	return min(slots+spare, maxPrefetch)
}

// A prefetchPolicy says what prefetch a consumer should have. It outlasts connections.
type prefetchPolicy struct {
	mu         sync.Mutex
	configured int // 0 if the caller has not said
	grown      int // the latest raised prefetch, or 0
	ceiling    int // 0 unless messages have gone stale
}

func (p *prefetchPolicy) configure(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.configured = n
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

// shrink records that the handlers are too slow for anything to be fetched ahead.
func (p *prefetchPolicy) shrink() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ceiling = 1
}

// grew records a raised prefetch, which undoes a shrink step by step.
func (p *prefetchPolicy) grew(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.grown = n
	if p.ceiling > 0 {
		p.ceiling = n
	}
}
