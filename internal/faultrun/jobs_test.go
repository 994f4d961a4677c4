//go:build unix

package faultrun

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/subscriber/subscriber"
)

// A fate is what a job is meant to come to, whatever the faults.
type fate string

const (
	succeeds  fate = "succeeds"
	flaky     fate = "flaky" // fails its first attempt
	rejected  fate = "rejected"
	exhausted fate = "exhausted" // fails every attempt
	unmatched fate = "unmatched"
)

func (f fate) dead() bool { return f != succeeds && f != flaky }

// A jobKind says what does a job: a handler, or the recipe of that name.
type jobKind string

const (
	message jobKind = "message"
	order   jobKind = "order"   // fans out, and has a step on a limited queue
	booking jobKind = "booking" // has a key, undos and a wait for a signal
)

// A way is how a job reaches the workers.
type way string

const (
	bySimpleMQ way = "SimpleMQ"
	byRabbitMQ way = "RabbitMQ"
	byPostgres way = "the PostgreSQL queue"
	byStart    way = "a start"
)

const keyedRoute, keyedPrefix = "keyed", "k"

// A job is the body of a message, or the input of a run.
type job struct {
	Key   string        `json:"key"`
	Fate  fate          `json:"fate"`
	Work  time.Duration `json:"work,omitempty"`
	Items []job         `json:"items,omitempty"` // an order's children
	// Line is the key in the product's sense: the jobs of one line must go one at a time and in order.
	Line string `json:"line,omitempty"`
	// Gate is a file. While it exists, the call that GateAt names does not return.
	Gate   string `json:"gate,omitempty"`
	GateAt string `json:"gate_at,omitempty"`

	kind jobKind
	via  way
	// A booking is signalled this long after its send, and cancelled too unless cancelAfter is 0.
	signalAfter, cancelAfter time.Duration
}

func isKeyed(key string) bool { return strings.HasPrefix(key, keyedPrefix) }

func (j job) message() subscriber.Message {
	headers := map[string]string{"key": j.Key, "route": string(j.kind), "line": j.Line}
	switch {
	case isKeyed(j.Key):
		headers["route"] = keyedRoute
	case j.kind == message:
		headers["route"] = string(j.Fate)
	case j.kind == booking || j.via == byRabbitMQ: // a signal needs the run's ID, and a send across a restart may arrive twice
		headers["idempotency-key"] = j.Key
	}
	body, _ := json.Marshal(j)
	return subscriber.Message{Headers: headers, Body: body}
}

// A mix says how many jobs of each kind to draw.
type mix struct{ messages, keyed, orders, bookings int }

// draw returns jobs in a random order. Those of one line are close together, so that they meet.
func (r *rig) draw(m mix) []job {
	var jobs []job
	add := func(n int, draw func() job) {
		for range n {
			jobs = append(jobs, draw())
		}
	}
	add(m.messages, r.drawMessage)
	add(m.keyed, r.drawKeyed)
	add(m.orders, r.drawOrder)
	add(m.bookings, r.drawBooking)
	r.dice.Shuffle(len(jobs), func(i, j int) { jobs[i], jobs[j] = jobs[j], jobs[i] })
	for near := range slices.Chunk(jobs, 200) {
		for i := range near {
			if j := &near[i]; j.Line != "" {
				j.Line = fmt.Sprint(j.kind, " by ", j.via, " near ", near[0].Key, ", ", r.dice.IntN(3))
			}
		}
	}
	return jobs
}

func (r *rig) drawMessage() job {
	j := r.newJob(message, "m", 10*time.Millisecond)
	j.Fate = r.drawFate(flaky, flaky, flaky, rejected, exhausted, unmatched)
	return j
}

// drawKeyed returns a message in a line of its own. It goes by the only queue that keeps its order through every fault.
func (r *rig) drawKeyed() job {
	j := r.newJob(message, keyedPrefix, 20*time.Millisecond)
	j.Fate = r.drawFate(flaky, flaky, flaky, flaky, flaky, rejected, rejected)
	j.Line = j.Key
	j.via = byPostgres
	return j
}

func (r *rig) drawOrder() job {
	j := r.newJob(order, "r", 40*time.Millisecond)
	j.Fate = r.drawFate(flaky, flaky, flaky, flaky, flaky, rejected, rejected, rejected)
	children := r.dice.IntN(4)
	if r.dice.IntN(100) == 0 {
		children = 40
	}
	for i := range children {
		j.Items = append(j.Items, job{Key: fmt.Sprint(j.Key, "/", i), Fate: r.drawFate(flaky, flaky, flaky, rejected), Work: j.Work / 4})
	}
	return j
}

// drawBooking returns a run in a line of its own. Its signal and its cancel race with its steps and its wait.
func (r *rig) drawBooking() job {
	j := r.newJob(booking, "b", 40*time.Millisecond)
	j.Fate = pick(r, succeeds, succeeds, succeeds, flaky, rejected)
	j.Line = j.Key
	j.via = pick(r, byStart, byPostgres)
	j.signalAfter = pick(r, 0, r.drawDuration(3*patienceForSignal))
	j.cancelAfter = pick(r, 0, 0, 0, 0, r.drawDuration(patienceForSignal/4), r.drawDuration(2*patienceForSignal))
	return j
}

func (r *rig) newJob(kind jobKind, prefix string, work time.Duration) job {
	r.drawn++
	j := job{Key: fmt.Sprint(prefix, r.drawn), Work: r.drawDuration(work), kind: kind, via: pick(r, r.ways...)}
	if r.dice.IntN(500) == 0 {
		j.Work = lease * 5 / 4 // needs renewals
	}
	return j
}

func pick[T any](r *rig, choices ...T) T { return choices[r.dice.IntN(len(choices))] }

func (r *rig) drawDuration(below time.Duration) time.Duration {
	return time.Duration(r.dice.Int64N(int64(below)))
}

// drawFate gives each of the mishaps one chance in a hundred.
func (r *rig) drawFate(mishaps ...fate) fate {
	if n := r.dice.IntN(100); n < len(mishaps) {
		return mishaps[n]
	}
	return succeeds
}
