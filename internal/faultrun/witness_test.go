//go:build unix

package faultrun

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/store"
)

// A witness times, by its own clock, the leases that a store grants to its process.
// Work whose lease has run out may overlap with anything, so the checks need to know which that is.
type witness struct {
	store.Store
	journal *journal

	mu     sync.Mutex
	byID   map[string]*grant
	byName map[string]*grant
}

// A grant is a lease on a run, or on a message in a backlog.
type grant struct {
	name  string    // the run's ID, or the job's key
	until time.Time // the lease certainly lasts this long without a break
	// repeated means that the process took the record again before it gave it back,
	// so nobody can tell under which of the leases a call runs.
	repeated bool
}

func newWitness(s store.Store, j *journal) *witness {
	return &witness{Store: s, journal: j, byID: map[string]*grant{}, byName: map[string]*grant{}}
}

func (w *witness) Claim(ctx context.Context, c store.Claim) (store.Claimed, error) {
	asked := time.Now()
	answer, err := w.Store.Claim(ctx, c)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range answer.Records {
		w.grant(r, asked.Add(c.Lease))
		if r.Queue == flow.QueuePrefix+payQueue {
			w.journal.note(event{Kind: claimed, Run: leaseName(r), Asked: asked, Recovered: c.Recover})
		}
	}
	return answer, err
}

func (w *witness) Write(ctx context.Context, writes ...store.Write) []error {
	w.forgetReleased(writes)
	asked := time.Now()
	results := w.Store.Write(ctx, writes...)
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, write := range writes {
		held := write.Op == store.Put && write.Holder != ""
		switch g := w.byID[write.ID]; {
		case results[i] != nil:
		case held && write.Version == 0:
			w.grant(write.Record, asked.Add(write.After))
		case (held || write.Op == store.Renew) && g != nil && time.Now().Before(g.until):
			g.until = asked.Add(write.After)
		}
	}
	return results
}

// grant notes a new lease. Its caller has the lock.
func (w *witness) grant(r store.Record, until time.Time) {
	name := leaseName(r)
	if name == "" {
		return
	}
	g := &grant{name: name, until: until}
	if w.byID[r.ID] != nil {
		g = &grant{name: name, repeated: true}
	}
	w.byID[r.ID] = g
	w.byName[name] = g
}

func (w *witness) forgetReleased(writes []store.Write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, write := range writes {
		releases := write.Op == store.Delete || write.Op == store.Put && write.Holder == ""
		if g := w.byID[write.ID]; releases && g != nil && !g.repeated {
			delete(w.byID, write.ID)
			delete(w.byName, g.name)
		}
	}
}

// leaseName returns what a call knows its record by, or "" if no check needs the record's leases.
func leaseName(r store.Record) string {
	if id, isRun := strings.CutPrefix(r.ID, flow.IDPrefix); isRun {
		return id
	}
	headers, _, err := storequeue.Decode(&r)
	if err != nil || !strings.HasPrefix(r.Queue, "backlog:") || headers["route"] != keyedRoute {
		return ""
	}
	return headers["key"]
}

// lease returns a function that says until when the present lease of this name is certain, or zero.
func (w *witness) lease(name string) (until func() time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	g := w.byName[name]
	return func() time.Time {
		w.mu.Lock()
		defer w.mu.Unlock()
		if g == nil {
			return time.Time{}
		}
		return g.until
	}
}

var errLostReply = errors.New("the store's reply was lost")

// A lossy store now and then leaves its caller with no answer.
type lossy struct {
	store.Store
	oneIn  int
	onLoss func()
}

func (s lossy) loses() bool {
	if rand.IntN(s.oneIn) > 0 {
		return false
	}
	s.onLoss()
	return true
}

func (s lossy) Claim(ctx context.Context, c store.Claim) (store.Claimed, error) {
	answer, err := s.Store.Claim(ctx, c)
	if len(answer.Records) > 0 && s.loses() {
		return store.Claimed{}, errLostReply
	}
	return answer, err
}

// Write also loses calls on their way, since a caller that hears nothing must not take its write for applied.
func (s lossy) Write(ctx context.Context, writes ...store.Write) []error {
	if !s.loses() {
		return s.Store.Write(ctx, writes...)
	}
	if rand.IntN(2) == 0 {
		s.Store.Write(ctx, writes...)
	}
	return slices.Repeat([]error{errLostReply}, len(writes))
}
