package ops

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/deadlist"
)

const (
	maxTasksAtOnce = 16
	tasksKept      = 100
)

var errStopped = errors.New("an operator stopped it")

// A task is a resend or a purge. It goes on after the browser has left.
type task struct {
	id    string
	stop  context.CancelCauseFunc
	ended chan struct{}

	mu      sync.Mutex
	current taskState
}

type taskState struct {
	ID      string
	Action  deadlist.Action
	Total   int
	Started time.Time
	List    string // the link to the list that it came from
	Result  deadlist.Result
	Ended   bool
	Problem string // what ended it early
}

func (t *task) link() string { return "task?id=" + t.id }

func (t *task) state() taskState {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current
}

func (t *task) progress(result deadlist.Result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.current.Result = result
}

func (t *task) end(result deadlist.Result, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.current.Result = result
	t.current.Ended = true
	if err != nil {
		t.current.Problem = err.Error()
	}
	close(t.ended)
}

// A taskList has the tasks in progress, and the latest that have ended.
type taskList struct {
	mu    sync.Mutex
	tasks []*task // oldest first
}

func (l *taskList) add(t *task) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.unfinished()) == maxTasksAtOnce {
		return fmt.Errorf("%d resends and purges are in progress; wait for one, or stop it", maxTasksAtOnce)
	}
	if len(l.tasks) == tasksKept {
		oldest := slices.IndexFunc(l.tasks, func(t *task) bool { return t.state().Ended })
		l.tasks = slices.Delete(l.tasks, oldest, oldest+1)
	}
	l.tasks = append(l.tasks, t)
	return nil
}

func (l *taskList) find(id string) (*task, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.tasks, func(t *task) bool { return t.id == id })
	if i < 0 {
		return nil, fmt.Errorf("the resend or purge was %w in this process; its progress is in the log of the one that began it", subscriber.ErrNotFound)
	}
	return l.tasks[i], nil
}

func (l *taskList) inProgress() []taskState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unfinished()
}

func (l *taskList) unfinished() []taskState {
	var states []taskState
	for _, t := range l.tasks {
		if state := t.state(); !state.Ended {
			states = append(states, state)
		}
	}
	return states
}

func (d *dashboard) startTask(log *slog.Logger, action deadlist.Action, selection deadlist.Selection, list string) (*task, error) {
	ctx, stop := context.WithCancelCause(context.Background())
	t := &task{id: rand.Text(), stop: stop, ended: make(chan struct{})}
	t.current = taskState{ID: t.id, Action: action, Total: selection.Len(), Started: time.Now(), List: list}
	if err := d.tasks.add(t); err != nil {
		stop(nil)
		return nil, err
	}
	log = log.With("action", action, "task", t.id)
	log.Info("began to resolve dead letters", "count", selection.Len())
	d.config.background(func(process context.Context) {
		defer stop(nil)
		defer context.AfterFunc(process, func() { stop(errors.New("the process is stopping")) })()
		result, err := d.dead.Apply(ctx, action, selection, t.progress)
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		log := log.With("done", result.Done, "gone", result.Gone, "failed", result.Failed)
		if failure := errors.Join(err, errors.Join(result.Failures...)); failure != nil {
			log.Warn("left some dead letters unresolved", "error", failure)
		} else {
			log.Info("resolved dead letters")
		}
		d.reports.forget()
		t.end(result, err)
	})
	return t, nil
}

func (d *dashboard) task(r *http.Request, f *frame) (taskState, error) {
	f.Title = "Progress"
	f.Section = "dead"
	t, err := d.tasks.find(r.FormValue("id"))
	if err != nil {
		return taskState{}, err
	}
	state := t.state()
	if !state.Ended {
		f.Refresh = 1
	}
	return state, nil
}

func (d *dashboard) stopTask(r *http.Request, log *slog.Logger) (outcome, error) {
	t, err := d.tasks.find(r.PostForm.Get("id"))
	if err != nil {
		return outcome{}, err
	}
	t.stop(errStopped)
	log.Info("asked to stop resolving dead letters", "action", "stop", "task", t.id)
	return outcome{location: t.link()}, nil
}
