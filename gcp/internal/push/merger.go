package push

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	// maxJoined bounds the redeliveries that stay open for one job. All but the newest are probably dead.
	maxJoined = 8
	// shortestDeadline is the least time that Pub/Sub or Cloud Tasks waits for an
	// answer. A quicker answer has reached the sender, so a push that repeats after it is a deliberate replay.
	shortestDeadline = 10 * time.Second
	// rememberFor outlasts the longest backoff of Pub/Sub, and ends before Cloud Tasks frees a task's name.
	rememberFor   = 15 * time.Minute
	maxRemembered = 1 << 16
)

var (
	errRequestsEnded = errors.New("the request ended before the work was done")
	errSuperseded    = errors.New("a newer push of the same message has taken over")
)

// An Answer is the response to a push.
type Answer struct {
	Status int
	// Cause, if not nil, makes it a refusal that is logged.
	Cause error
}

// Done acks a push.
var Done = Answer{Status: http.StatusNoContent}

// A Merger runs the work of a push once, however often the push comes meanwhile.
//
// Over HTTP/1.1, Cloud Run does not tell a container that it has given up on a
// request, so the redelivery arrives while the first is still open. There is no
// telling which of them is still heard, so all get the answer. Refusing the older
// one at once could cause another redelivery.
type Merger struct {
	gate *Gate

	mu   sync.Mutex
	jobs map[string]*Job
	done map[string]bool // keys whose ack may not have reached the sender
}

// NewMerger returns a merger that refuses pushes through the gate.
func NewMerger(gate *Gate) *Merger {
	return &Merger{gate: gate, jobs: map[string]*Job{}, done: map[string]bool{}}
}

// A Job is the work of one push and of its redeliveries.
type Job struct {
	// Context ends when none of the job's requests is open any more.
	Context context.Context

	merger   *Merger
	key      string
	cancel   context.CancelCauseFunc
	began    time.Time
	finished chan struct{} // closed once answer is set
	answer   Answer
	writers  sync.WaitGroup // the redeliveries that may still write the answer

	// The rest is guarded by the merger's lock.
	open     int
	newest   time.Time
	joined   []chan struct{} // closing one dismisses its request; oldest first
	answered bool
}

// Serve answers a push with the result of work. If work is under way for the
// same key, or has just succeeded, it is not called again. Serve reports whether
// it called work and the answer could then be written to some request.
func (m *Merger) Serve(w http.ResponseWriter, r *http.Request, key string, work func(*Job) Answer) bool {
	m.mu.Lock()
	job, done := m.jobs[key], m.done[key]
	var dismissed <-chan struct{}
	if job != nil {
		dismissed = job.join()
	} else if !done {
		job = m.start(r.Context(), key)
	}
	m.mu.Unlock()

	switch {
	case job == nil:
		w.WriteHeader(Done.Status)
		return false
	case dismissed != nil:
		job.follow(w, r, dismissed)
		return false
	}
	return job.lead(w, r, work)
}

func (m *Merger) start(ctx context.Context, key string) *Job {
	now := time.Now()
	job := &Job{merger: m, key: key, began: now, newest: now, open: 1, finished: make(chan struct{})}
	job.Context, job.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	m.jobs[key] = job
	return job
}

// Newest returns when the job's latest request arrived.
func (j *Job) Newest() time.Time {
	j.merger.mu.Lock()
	defer j.merger.mu.Unlock()
	return j.newest
}

// remember has later pushes of the job's key acked without any work.
func (j *Job) remember() {
	m := j.merger
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.done[j.key] || len(m.done) >= maxRemembered {
		return
	}
	key := j.key
	m.done[key] = true
	time.AfterFunc(rememberFor, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.done, key)
	})
}

// join adds a request. The caller holds the merger's lock.
func (j *Job) join() (dismissed chan struct{}) {
	if len(j.joined) == maxJoined {
		close(j.joined[0])
		j.joined = slices.Delete(j.joined, 0, 1)
	}
	dismissed = make(chan struct{})
	j.joined = append(j.joined, dismissed)
	j.open++
	j.newest = time.Now()
	j.writers.Add(1)
	return dismissed
}

// leave takes a request away, and ends the job with the last.
func (j *Job) leave() {
	j.merger.mu.Lock()
	j.open--
	last := j.open == 0
	if last {
		j.unlist()
	}
	j.merger.mu.Unlock()
	if last {
		j.cancel(errRequestsEnded)
	}
}

// unlist lets the key's next push start a new job. The caller holds the merger's lock.
func (j *Job) unlist() {
	if j.merger.jobs[j.key] == j {
		delete(j.merger.jobs, j.key)
	}
}

// lead runs the work on the first request's goroutine, even if that request ends first.
func (j *Job) lead(w http.ResponseWriter, r *http.Request, work func(*Job) Answer) bool {
	defer j.cancel(nil)
	defer context.AfterFunc(r.Context(), j.leave)()
	j.run(work)
	j.write(w, r)
	j.writers.Wait()
	j.merger.mu.Lock()
	defer j.merger.mu.Unlock()
	return j.answered
}

func (j *Job) run(work func(*Job) Answer) {
	j.answer = Answer{Status: statusAgain, Cause: errors.New("the work panicked")}
	defer close(j.finished)
	defer func() {
		j.merger.mu.Lock()
		defer j.merger.mu.Unlock()
		j.unlist()
	}()
	j.answer = work(j)
	if j.answer == Done && time.Since(j.began) >= shortestDeadline {
		j.remember()
	}
}

func (j *Job) follow(w http.ResponseWriter, r *http.Request, dismissed <-chan struct{}) {
	defer j.writers.Done()
	select {
	case <-j.finished:
		j.write(w, r)
	case <-dismissed:
		j.leave()
		j.merger.gate.refuse(w, r, statusAgain, errSuperseded)
	case <-r.Context().Done():
		j.leave()
		j.merger.gate.refuse(w, r, statusAgain, errRequestsEnded)
	}
}

func (j *Job) write(w http.ResponseWriter, r *http.Request) {
	if j.answer.Cause != nil {
		j.merger.gate.refuse(w, r, j.answer.Status, j.answer.Cause)
		return
	}
	w.WriteHeader(j.answer.Status)
	// The process may exit as soon as the answer counts as written.
	err := cmp.Or(r.Context().Err(), http.NewResponseController(w).Flush())
	if err == nil || errors.Is(err, http.ErrNotSupported) {
		j.merger.mu.Lock()
		defer j.merger.mu.Unlock()
		j.answered = true
	}
}
