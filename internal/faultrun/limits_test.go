//go:build unix

package faultrun

import (
	"slices"
	"time"
)

// catchUp is the unused time that a queue with a rate may spend at once.
const catchUp = 20 * time.Millisecond

// checkLimits checks the calls of the limited step, and the claims of its queue.
func (c *checker) checkLimits(claims []event, rate float64) {
	unused := map[string]int{}
	for _, claim := range claims {
		unused[claim.Run]++
	}
	var payments []*call
	for _, call := range c.all {
		if call.place.step != payStep {
			continue
		}
		payments = append(payments, call)
		unused[call.run]--
		if unused[call.run] < 0 {
			c.verdict.add(overConcurrency, "%v ran with no claim", call.place)
		}
	}
	c.verdict.peakHolders = c.verdict.checkAtOnce(overConcurrency, payments, payConcurrency)
	// A claim that was recovered was let through at some earlier time.
	c.verdict.checkRate(slices.DeleteFunc(claims, func(e event) bool { return e.Recovered }), rate)
}

// checkRate counts, for every span of time, the claims that certainly fell within it.
func (v *verdict) checkRate(claims []event, rate float64) {
	slices.SortFunc(claims, func(a, b event) int { return a.At.Compare(b.At) })
	for i, first := range claims {
		n := 0
		for _, claim := range claims[i:] {
			if claim.Asked.Before(first.Asked) {
				continue
			}
			n++
			span := claim.At.Sub(first.Asked)
			if span <= time.Second {
				v.peakRate = max(v.peakRate, n)
			}
			if float64(n) > 1+rate*(span+catchUp).Seconds() {
				v.add(overRate, "%d steps were let through in the %v from %s", n, span, first.Asked.Format(time.StampMicro))
				break
			}
		}
	}
}
