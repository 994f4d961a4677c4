package cloudtasks

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/gcp/internal/push"
	"github.com/subscriber/subscriber/gcp/internal/rpc"
)

const (
	// near is how close a time may be before its task could already have run,
	// given a slow call and clocks that differ. Such a task's name is still taken.
	near = 10 * time.Second
	// workTime leaves room to finish and answer within the dispatch deadline.
	workTime = dispatchDeadline - 5*time.Minute
)

// An Alarm has Cloud Tasks push to Config.URL at set times, which starts a
// worker that has scaled to zero. Its URL must not be that of a [Queue].
type Alarm struct {
	client *client
	closed atomic.Bool
}

// NewAlarm returns an alarm. It makes no connection and looks for no credentials.
func NewAlarm(c Config) *Alarm { return &Alarm{client: newClient(c)} }

// Schedule makes sure that a push comes at or soon after this long from now.
// Beyond Cloud Tasks' limit of 30 days, it comes earlier. Calls for the same
// second share one push, from whichever process, unless that second is near.
func (a *Alarm) Schedule(ctx context.Context, after time.Duration) error {
	if err := a.client.gate.Check(); err != nil {
		return err
	}
	if after <= 0 {
		return a.client.create(ctx, task{})
	}
	at := time.Now().Add(min(after, maxDelay))
	if after > near {
		second := at.Add(time.Second - 1).Truncate(time.Second)
		id := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%d %s", second.Unix(), a.client.config.URL)))
		if err := a.client.create(ctx, task{id: id, at: second}); err != nil || time.Until(second) > near/2 {
			return err
		}
	}
	return a.client.create(ctx, task{at: at})
}

// Handler returns the handler for Config.URL. Each authentic push calls work,
// perhaps several at once, unless it repeats one whose work is under way. The
// context ends after 25 minutes, or when the push and its repeats have all ended.
// Unless work returns nil, the push comes again.
func (a *Alarm) Handler(work func(context.Context) error) http.Handler {
	merger := push.NewMerger(a.client.gate)
	run := func(job *push.Job) push.Answer {
		ctx, cancel := context.WithTimeout(job.Context, workTime)
		defer cancel()
		err := rpc.ErrClosed
		if !a.closed.Load() {
			err = work(ctx)
		}
		if err != nil {
			return push.Answer{Status: http.StatusInternalServerError, Cause: err}
		}
		return push.Done
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.client.gate.Serve(w, r, func(w http.ResponseWriter, r *http.Request, _ []byte) {
			merger.Serve(w, r, cmp.Or(taskKey(r), rand.Text()), run)
		})
	})
}

// Close closes the connection, and has later pushes refused. Scheduled pushes still come.
func (a *Alarm) Close() error {
	a.closed.Store(true)
	return a.client.api.Close()
}
