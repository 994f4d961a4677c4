package subscriber

import (
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/subscriber/subscriber/internal/telemetry"
)

// A route leads from one source to one lane.
type route struct {
	source *source
	lane   *lane
	label  telemetry.Label
	line   *line // its part of the backlog; nil if it has none

	// The rest is guarded by the dispatcher's lock.
	load     int // its jobs that are admitted, and have neither run nor been moved
	expected int // those of them that are on their way to the lane
	waiting  int // those that are in the lane
	active   bool
	since    time.Time // when it became active
	lastSeen int       // the source's count at its latest message
}

func (src *source) routeTo(l *lane) *route {
	r := src.routes[l]
	if r == nil {
		r = &route{source: src, lane: l}
		r.label = telemetry.NewLabel(attribute.String("handler", l.handler.name), attribute.String("queue", src.info.Name))
		src.routes[l] = r
	}
	return r
}

// noteMessage makes the route count toward what its source receives.
func (r *route) noteMessage() {
	src := r.source
	src.admitted++
	r.lastSeen = src.admitted
	if !r.active {
		r.active = true
		r.since = time.Now()
		src.active = append(src.active, r)
	}
}

// ordered reports whether the route's messages must keep the queue's order.
func (r *route) ordered() bool { return r.lane.serial() || r.diverts() }
