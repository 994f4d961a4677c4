package subscriber

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/subscriber/subscriber/internal/backlog"
	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/queue"
)

// install puts a set of handlers to work, in place of any earlier one.
func (d *dispatcher) install(handlers []*handler) {
	for _, src := range d.sources {
		src.prefetchFor(handlers)
	}
	d.mu.Lock()
	old := d.handlers
	d.handlers = handlers
	d.assignLanes(handlers)
	for _, src := range d.sources {
		d.installIn(src, handlers)
	}
	d.applyPauses(d.paused)
	if old != nil {
		d.advance()
	}
	d.mu.Unlock()

	for _, h := range old {
		if !slices.ContainsFunc(handlers, h.sharesWork) {
			h.retired.Store(true)
			go h.stop()
		}
	}
}

// assignLanes gives each handler the lane of its name, so that order and limits hold across a reload.
func (d *dispatcher) assignLanes(handlers []*handler) {
	for _, l := range d.lanes {
		l.registered = false
	}
	seen := map[string]int{}
	for _, h := range handlers {
		name := laneName{h.name, seen[h.name]}
		seen[h.name]++
		l := d.lanes[name]
		if l == nil {
			l = newLane(h)
			d.lanes[name] = l
		}
		if l.handler.rate != h.rate {
			l.pacer = queueclient.NewPacer(float64(h.rate))
		}
		l.handler = h
		l.registered = true
		h.lane = l
		h.line = backlog.LineOf(h.name)
		if name.nth > 0 {
			h.line += fmt.Sprint("#", name.nth)
		}
	}
}

func (d *dispatcher) installIn(src *source, handlers []*handler) {
	var table []tableEntry
	src.hasBlocking = false
	for _, h := range handlers {
		if h.takesFrom(src) {
			table = append(table, tableEntry{h, src.routeTo(h.lane)})
			src.hasBlocking = src.hasBlocking || h.blocking
		}
	}
	src.table.Store(&table)
	if src.backlog != nil {
		d.installInBacklog(src, table)
	}
}

// prefetchFor tells a broker that pushes ahead how much the handlers can take.
func (src *source) prefetchFor(handlers []*handler) {
	p, ok := src.requests.client.Queue.(queue.Prefetcher)
	if !ok {
		return
	}
	slots := 0
	longest := time.Duration(0)
	for _, h := range handlers {
		switch {
		case !h.takesFrom(src):
		case h.backlog: // its messages are acked as soon as they are in the store
			slots += maxBatch
		default:
			slots += h.limit
			longest = max(longest, cmp.Or(h.timeout, runner.DefaultTimeout))
		}
	}
	p.Prefetch(max(slots, 1), longest)
}
