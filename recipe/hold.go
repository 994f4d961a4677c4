package recipe

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

// renewals is how often a lease is renewed in its own length. That is also how
// a worker learns that its run was cancelled from another process.
const renewals = 6

// A worker holds the lease on one run. Every write is a compare-and-swap, so a
// worker that has lost the run can change nothing.
type worker struct {
	*shift
	run      *run
	recipe   *Recipe // nil if this engine does not know it
	lane     *lane
	log      *slog.Logger
	hasLarge bool // it holds the engine's lock on large output

	ctx    context.Context // ends when the run is lost or the shutdown is cut short
	cancel context.CancelCauseFunc

	writes  wake.Lock    // one at a time, and guards the rest
	stored  store.Record // as the store has it, without data
	until   time.Time    // the lease lasts at least this long
	gone    bool         // released or lost
	renewal *time.Timer
}

// work starts a worker on a claimed run, whose lease began after claimed.
func (s *shift) work(r *run, l *lane, claimed time.Time) {
	w := &worker{shift: s, run: r, recipe: s.recipes[r.Name], lane: l, writes: wake.NewLock(), stored: r.Record, until: claimed.Add(s.Lease)}
	w.log = s.rt.Log.With("recipe", r.Name, "runId", r.id(), "correlationId", r.Correlation)
	w.ctx, w.cancel = context.WithCancelCause(context.WithValue(withTrace(s.stepping, r.Trace), correlationKey{}, r.Correlation))
	if !r.state().Ended() {
		s.mu.Lock()
		s.held[r.ID] = w
		s.mu.Unlock()
	}
	w.writes.Lock()
	defer w.writes.Unlock()
	w.renewal = time.AfterFunc(s.Lease/renewals, w.renew)
	go func() {
		defer w.leave()
		w.advance()
	}()
}

func (w *worker) leave() {
	w.writes.Lock()
	w.letGo(nil)
	w.writes.Unlock()
	w.mu.Lock()
	if w.held[w.run.ID] == w {
		delete(w.held, w.run.ID)
	}
	w.mu.Unlock()
	w.vacate(w.lane)
}

func (w *worker) letGo(cause error) {
	w.gone = true
	w.renewal.Stop()
	w.cancel(cause)
}

func (w *worker) renew() {
	w.writes.Lock()
	defer w.writes.Unlock()
	if w.gone {
		return
	}
	start := time.Now()
	ctx, cancel := context.WithDeadline(w.writing, w.until)
	defer cancel()
	err := ctx.Err()
	if err == nil {
		err = w.write(ctx, store.Write{Record: w.stored, After: w.Lease})
	}
	switch {
	case !time.Now().Before(w.until):
		// The step must stop, since a limit no longer counts it. If it has
		// finished and nobody has claimed the run, its checkpoint still holds.
		w.log.Warn("lease lost")
		w.cancel(subscriber.ErrLeaseLost)
	case err == nil:
		w.stored.Version, w.until = w.stored.Version+1, start.Add(w.Lease)
		w.renewal.Reset(w.Lease / renewals)
	case errors.Is(err, store.ErrConflict) && !w.wasOurs(ctx):
		w.letGo(subscriber.ErrLeaseLost)
	default:
		w.renewal.Reset(min(w.Lease/renewals/4, time.Until(w.until)))
	}
}

// wasOurs reports whether a conflict came from our own renewal, whose answer was
// lost. Anyone else's write changes the state or the attempts, or ends the lease.
func (w *worker) wasOurs(ctx context.Context) bool {
	records, err := w.get(ctx, w.stored.ID)
	if err != nil {
		return false
	}
	r := records[0]
	if r.Version != w.stored.Version+1 || !r.Leased || r.State != w.stored.State || r.Attempts != w.stored.Attempts {
		return false
	}
	w.stored.Version++
	return true
}

// holds reports whether the lease is still ours. A paused process must ask before it goes on.
func (w *worker) holds() bool {
	w.writes.Lock()
	defer w.writes.Unlock()
	return !w.gone && time.Now().Before(w.until) && w.ctx.Err() == nil
}

// checkpoint stores the run and keeps the lease.
func (w *worker) checkpoint() bool { return w.save(store.Patch, 0) }

// release stores the run, due after some time, and gives up the lease.
func (w *worker) release(after time.Duration) bool {
	w.run.Leased = false
	saved := w.save(store.Put, after)
	if saved && w.run.Queue != "" && w.run.Queue != expiryLane {
		w.ring()
	}
	return saved
}

// save waits out an outage of the store, because its work is done and a repeated
// compare-and-swap cannot apply twice. It reports false if the run is lost.
func (w *worker) save(op store.Op, after time.Duration) bool {
	w.writes.Lock()
	defer w.writes.Unlock()
	if w.gone {
		w.handOverCancelled()
		return false
	}
	w.run.Version = w.stored.Version
	write := w.run.write(op, after)
	err := w.write(w.writing, write)
	for try := 1; !health.Answered(err) && wake.Sleep(w.writing, storeRetry.Delay(try, nil)); try++ {
		err = w.write(w.writing, write)
	}
	if err != nil {
		w.letGo(subscriber.ErrLeaseLost)
		w.handOverCancelled()
		return false
	}
	w.run.Version++
	w.stored, w.gone = w.run.Record, !w.run.Leased
	return true
}

// handOverCancelled ends the lease that Cancel leaves on a run until its step has stopped.
func (w *worker) handOverCancelled() {
	r, err := w.load(w.writing, w.run.id())
	if err != nil || r.state() != Cancelled || !r.Leased || r.Version != w.stored.Version+1 {
		w.log.Warn("the run was taken over or changed; this worker lets go")
		return
	}
	r.Leased, r.Queue = false, controlLane
	_ = w.write(w.writing, r.write(store.Put, 0)) // or else the lease runs out
	w.ring()
}
