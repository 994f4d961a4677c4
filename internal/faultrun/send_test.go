//go:build unix

package faultrun

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/recipe"
)

// An outbox is a way to the workers, with a bound on the sends in flight.
type outbox struct {
	send  func(context.Context, job) error
	slots chan struct{}
}

func (r *rig) open(via way, send func(context.Context, job) error) {
	r.outboxes[via] = outbox{send, make(chan struct{}, 64)}
}

func sendTo(q subscriber.Queue) func(context.Context, job) error {
	return func(ctx context.Context, j job) error { return q.Send(ctx, j.message()) }
}

// sendOnceTo makes a send that is repeated after a lost reply one message, or it would break its key's order.
func sendOnceTo(q subscriber.Queue) func(context.Context, job) error {
	client := subscriber.NewClient(q, subscriber.WithLogger(slog.New(slog.DiscardHandler)))
	return func(ctx context.Context, j job) error {
		return client.Send(ctx, j.message(), subscriber.DedupID(j.Key))
	}
}

func (r *rig) startRun(ctx context.Context, j job) error {
	_, err := r.engine.Start(ctx, string(j.kind), j, recipe.WithID(j.Key))
	return err
}

// feed sends jobs evenly over some time, each after the one before it in its line.
// Those that meet an outage follow when it ends.
func (r *rig) feed(jobs []job, over time.Duration) (fed <-chan struct{}) {
	r.jobs = append(r.jobs, jobs...)
	var sends []func()
	for _, j := range jobs {
		ahead := r.lineEnds[j.Line]
		sent := make(chan struct{})
		if j.Line != "" {
			r.lineEnds[j.Line] = sent
		}
		sends = append(sends, func() {
			if ahead != nil {
				<-ahead
			}
			r.send(j)
			close(sent)
			if j.kind == booking {
				r.steer(j)
			}
		})
	}

	done := make(chan struct{})
	start := time.Now()
	r.tasks.Go(func() {
		defer close(done)
		for i, send := range sends {
			wake.Sleep(r.ctx, time.Until(start.Add(over*time.Duration(i+1)/time.Duration(len(jobs)))))
			r.tasks.Go(send)
		}
	})
	return done
}

func (r *rig) send(j job) {
	out := r.outboxes[j.via]
	out.slots <- struct{}{}
	defer func() { <-out.slots }()
	offered := time.Now()
	r.persist("send "+j.Key, func(ctx context.Context) error { return out.send(ctx, j) })
	r.mail.mu.Lock()
	defer r.mail.mu.Unlock()
	r.mail.offered[j.Key] = offered
	r.mail.sent[j.Key] = time.Now()
}

// A consent is the engine's answer to a signal or a cancel, or "" if it was not asked.
type consent string

const (
	accepted consent = "accepted"
	refused  consent = "refused"
)

// answers is what the engine has told the sender of a booking.
type answers struct{ signal, repeat, cancel consent }

// The values of a booking's signal and of its repeat.
const firstValue, repeatValue = 1, 2

// steer signals a booking, and cancels it if that is its plan.
func (r *rig) steer(j job) {
	var told answers
	var cancel sync.WaitGroup
	if j.cancelAfter > 0 {
		cancel.Go(func() {
			wake.Sleep(r.ctx, j.cancelAfter)
			told.cancel = r.ask("cancel "+j.Key, func(ctx context.Context) error { return r.engine.Cancel(ctx, j.Key) })
		})
	}
	signal := func(value int) consent {
		return r.ask("signal "+j.Key, func(ctx context.Context) error {
			_, err := r.engine.Signal(ctx, j.Key, signalName, value)
			return err
		})
	}
	wake.Sleep(r.ctx, j.signalAfter)
	told.signal = signal(firstValue)
	if told.signal == accepted {
		told.repeat = signal(repeatValue)
	}
	cancel.Wait()
	r.mail.mu.Lock()
	defer r.mail.mu.Unlock()
	r.mail.told[j.Key] = told
}

// ask repeats a command until its run exists and the engine has answered.
func (r *rig) ask(what string, command func(context.Context) error) (answer consent) {
	r.persist(what, func(ctx context.Context) error {
		err := command(ctx)
		switch {
		case err == nil:
			answer = accepted
		case errors.Is(err, recipe.ErrConflict):
			answer = refused
		default:
			return err
		}
		return nil
	})
	return answer
}
