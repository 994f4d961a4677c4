//go:build unix

package faultrun

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/subscriber/subscriber/store"
)

// catchUp is the unused time that a queue with a rate may spend at once.
const catchUp = 20 * time.Millisecond

// A witness notes the leases that a store grants on the limited queue, timed by its own clock.
type witness struct {
	store.Store
	journal *journal
}

func (w witness) Claim(ctx context.Context, c store.Claim) (store.Claimed, error) {
	asked := time.Now()
	answer, err := w.Store.Claim(ctx, c)
	for _, r := range answer.Records {
		w.granted(claimed, r, asked)
	}
	return answer, err
}

func (w witness) Write(ctx context.Context, writes ...store.Write) []error {
	asked := time.Now()
	results := w.Store.Write(ctx, writes...)
	for i, result := range results {
		if result == nil && writes[i].Op == store.Put && writes[i].Holder != "" {
			w.granted(renewed, writes[i].Record, asked)
		}
	}
	return results
}

func (w witness) granted(k kind, r store.Record, asked time.Time) {
	if strings.HasSuffix(r.Queue, payQueue) {
		w.journal.note(event{Kind: k, Run: strings.TrimPrefix(r.ID, "run:"), Attempt: r.Attempts, Asked: asked})
	}
}

// A hold is one attempt at the limited step.
type hold struct {
	asked, granted time.Time // the store took the claim between these
	from, until    time.Time // the step ran, and its lease was certainly live
}

// holds returns one process's attempts at the limited step.
func (v *verdict) holds(events []event) (holds []*hold) {
	type claim struct {
		run     string
		attempt int
	}
	open := map[claim]*hold{}
	for _, e := range events {
		c := claim{e.Run, e.Attempt}
		switch h := open[c]; {
		case e.Kind == claimed:
			open[c] = &hold{asked: e.Asked, granted: e.At, until: e.Asked.Add(lease)}
		case e.Kind == renewed && h != nil && e.At.Before(h.until):
			h.until = e.Asked.Add(lease)
		case e.Step != payStep:
		case h == nil:
			v.add(overConcurrency, "%s ran %s with no claim", e.Key, payStep)
		case e.Kind == began:
			h.from, holds = e.At, append(holds, h)
		case e.Kind == ended:
			if delete(open, c); e.At.Before(h.until) {
				h.until = e.At
			}
		}
	}
	return holds
}

func (v *verdict) checkConcurrency(holds []*hold) {
	slices.SortFunc(holds, func(a, b *hold) int { return a.from.Compare(b.from) })
	var live []*hold
	for _, h := range holds {
		live = slices.DeleteFunc(append(live, h), func(other *hold) bool { return !other.until.After(h.from) })
		if v.peakHolders = max(v.peakHolders, len(live)); len(live) > payConcurrency {
			v.add(overConcurrency, "%d steps ran with live leases at %s", len(live), h.from.Format(time.StampMicro))
		}
	}
}

// checkRate counts, for every span of time, the claims that certainly fell within it.
func (v *verdict) checkRate(holds []*hold, rate float64) {
	slices.SortFunc(holds, func(a, b *hold) int { return a.granted.Compare(b.granted) })
	for i, first := range holds {
		n := 0
		for _, h := range holds[i:] {
			if h.asked.Before(first.asked) {
				continue
			}
			n++
			span := h.granted.Sub(first.asked)
			if span <= time.Second {
				v.peakRate = max(v.peakRate, n)
			}
			if float64(n) > 1+rate*(span+catchUp).Seconds() {
				v.add(overRate, "%d steps were let through in the %v from %s", n, span, first.asked.Format(time.StampMicro))
				break
			}
		}
	}
}
