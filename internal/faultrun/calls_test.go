//go:build unix

package faultrun

import (
	"slices"
	"strings"
	"time"
)

// A place is a step or an undo of a job, or its handler if the step is "".
type place struct{ key, step string }

func (p place) String() string { return strings.TrimSpace(p.key + " " + p.step) }

// A call is one attempt at a place, as the journals have it.
type call struct {
	place      place
	id         int
	run        string
	process    *process
	generation int
	saw        []entry

	began, ended time.Time // ended is zero if its worker was killed
	leased       time.Time // until then it ran, and its lease was certainly live
	succeeded    bool
	cutShort     string
}

// certain reports whether the call began under a live lease. One that did not may be that of
// a worker that was frozen just before it, and so can come at any time.
func (c *call) certain() bool { return c.leased.After(c.began) }

func callsOf(p *process, events []event) (calls []*call) {
	open := map[int]*call{}
	for _, e := range events {
		switch e.Kind {
		case began:
			c := &call{place: place{e.Key, e.Step}, id: e.Call, run: e.Run, process: p, generation: e.Generation, saw: e.Saw, began: e.At, leased: e.Leased}
			open[e.Call] = c
			calls = append(calls, c)
		case ended:
			c := open[e.Call]
			c.ended = e.At
			c.succeeded = e.Succeeded
			c.cutShort = e.CutShort
			c.leased = slices.MinFunc([]time.Time{e.At, e.Leased}, time.Time.Compare)
		}
	}
	return calls
}

func byBeginning(a, b *call) int { return a.began.Compare(b.began) }

// succeededBy reports whether one of the calls had succeeded at some time.
func succeededBy(calls []*call, at time.Time) bool {
	return slices.ContainsFunc(calls, func(c *call) bool { return c.succeeded && !c.ended.After(at) })
}

// checkSequence wants no call of a group to begin once a later group has begun.
func (v *verdict) checkSequence(broken rule, groups [][]*call) {
	var next *call // the first to begin of all later groups
	for _, group := range slices.Backward(groups) {
		for _, c := range group {
			if next != nil && c.certain() && c.began.After(next.began) {
				v.add(broken, "%v began at %s, after %v", c.place, c.began.Format(time.StampMicro), next.place)
			}
		}
		for _, c := range group {
			if next == nil || c.began.Before(next.began) {
				next = c
			}
		}
	}
}

// checkAtOnce wants no more than limit of the calls to run at once under live leases, and returns the most that did.
func (v *verdict) checkAtOnce(broken rule, calls []*call, limit int) (peak int) {
	var live []*call
	for _, c := range slices.SortedFunc(slices.Values(calls), byBeginning) {
		live = slices.DeleteFunc(append(live, c), func(other *call) bool { return !other.leased.After(c.began) })
		peak = max(peak, len(live))
		if len(live) > limit {
			v.add(broken, "%d calls, from %v to %v, ran with live leases at %s", len(live), live[0].place, c.place, c.began.Format(time.StampMicro))
		}
	}
	return peak
}
