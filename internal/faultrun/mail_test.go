//go:build unix

package faultrun

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/wake"
)

// A mailbox has what was sent and what came back, by the jobs' keys.
type mailbox struct {
	mu        sync.Mutex
	offered   map[string]time.Time // when the send began
	sent      map[string]time.Time
	told      map[string]answers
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
	if j.kind == booking {
		return m.told[j.Key].signal != ""
	}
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
	r.mail.dead[key]++
	if r.mail.dead[key] > 1 || !strings.Contains(key, "/") {
		return
	}
	r.mail.cancelled[key] = time.Now()
	r.tasks.Go(func() {
		// Whatever the answer, its state is judged at the end.
		r.ask("cancel "+key, func(ctx context.Context) error { return r.engine.Cancel(ctx, m.Header("run-id")) })
	})
}

// keyOf returns the key of a job's body or a run's message, or "", which no job has.
func keyOf(body []byte) string {
	var r reply
	_ = json.Unmarshal(body, &r)
	return r.Key
}
