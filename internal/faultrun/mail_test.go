//go:build unix

package faultrun

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/recipe"
)

// An outbox is a request queue with a bound on the sends in flight.
type outbox struct {
	queue subscriber.Queue
	slots chan struct{}
}

func newOutbox(q subscriber.Queue) outbox { return outbox{q, make(chan struct{}, 64)} }

// feed sends jobs evenly over some time. Those that meet an outage follow when it ends.
func (r *rig) feed(jobs []job, over time.Duration) (fed <-chan struct{}) {
	r.jobs = append(r.jobs, jobs...)
	done, start := make(chan struct{}), time.Now()
	r.tasks.Go(func() {
		defer close(done)
		for i, j := range jobs {
			if !wake.Sleep(r.ctx, time.Until(start.Add(over*time.Duration(i+1)/time.Duration(len(jobs))))) {
				return
			}
			r.tasks.Go(func() { r.send(j) })
		}
	})
	return done
}

func (r *rig) send(j job) {
	out := r.toSimpleMQ
	if j.rabbit {
		out = r.toRabbit
	}
	out.slots <- struct{}{}
	defer func() { <-out.slots }()
	r.persist("send "+j.Key, func(ctx context.Context) error { return out.queue.Send(ctx, j.message()) })
	r.mail.mu.Lock()
	defer r.mail.mu.Unlock()
	r.mail.sent[j.Key] = time.Now()
}

// A mailbox has what was sent and what came back, by the jobs' keys.
type mailbox struct {
	mu        sync.Mutex
	sent      map[string]time.Time
	answers   map[string][]answer
	dead      map[string]int
	cancelled map[string]time.Time // no dead child was cancelled before this
}

type answer struct {
	at     time.Time
	status string
	body   []byte
}

func (m *mailbox) answered(key string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.answers[key]) > 0
}

func (m *mailbox) missing(jobs []job) (n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, j := range jobs {
		if !m.complete(j) {
			n++
		}
	}
	return n
}

// complete reports whether all that a job's fate calls for has come. Its caller has the lock.
func (m *mailbox) complete(j job) bool {
	return (j.Fate == unmatched || len(m.answers[j.Key]) > 0) && (!j.Fate.dead() || m.dead[j.Key] > 0)
}

// collect reads a queue until the test ends.
func (r *rig) collect(q subscriber.Queue, note func(subscriber.Message)) {
	r.own(q)
	r.tasks.Go(func() {
		for r.ctx.Err() == nil {
			deliveries, err := q.Receive(r.ctx, 200)
			if err != nil {
				wake.Sleep(r.ctx, 200*time.Millisecond)
			}
			for _, d := range deliveries {
				note(d.Message)
				_ = d.Ack(r.ctx) // at worst it is counted as a duplicate
			}
		}
	})
}

func (r *rig) noteResponse(m subscriber.Message) {
	r.mail.mu.Lock()
	defer r.mail.mu.Unlock()
	key := m.Header("key")
	r.mail.answers[key] = append(r.mail.answers[key], answer{time.Now(), m.Header("x-status"), m.Body})
}

// noteDeadLetter also does what an operator would: it cancels a dead child, so that its parent goes on.
func (r *rig) noteDeadLetter(m subscriber.Message) {
	key := keyOf(m.Body)
	r.mail.mu.Lock()
	defer r.mail.mu.Unlock()
	if r.mail.dead[key]++; r.mail.dead[key] > 1 || !strings.Contains(key, "/") {
		return
	}
	r.mail.cancelled[key] = time.Now()
	r.tasks.Go(func() {
		r.persist("cancel "+key, func(ctx context.Context) error {
			if err := r.engine.Cancel(ctx, m.Header("run-id")); !errors.Is(err, recipe.ErrConflict) {
				return err
			}
			return nil // its state is judged at the end
		})
	})
}

// keyOf returns the key of a job's body or a run's message, or "", which no job has.
func keyOf(body []byte) string {
	var r reply
	_ = json.Unmarshal(body, &r)
	return r.Key
}
