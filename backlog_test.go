package subscriber_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/pause"
	"github.com/subscriber/subscriber/internal/testmq"
)

// backlogOn returns the option that a handler needs for a backlog on this kind of queue.
func backlogOn(kind string) subscriber.HandlerOption {
	if kind == inTheStore {
		return subscriber.MaxConcurrency(1)
	}
	return subscriber.Backlog()
}

func TestABusyHandlerWithABacklogHoldsUpNoOtherAndKeepsItsOrder(t *testing.T) {
	onBothQueues(t, func(r *rig, kind string) {
		want := numbered("slow", 300)
		r.sendOn(kind, "slow", want[:200]...)
		quick := make(chan struct{}, 2)
		r.process(kind, func(s *subscriber.Subscriber) {
			s.Handle("slow", job("slow"), r.echo(time.Second, nil), backlogOn(kind), subscriber.Respond())
			s.HandleFunc("quick", job("quick"), func(context.Context, *request) (message, error) {
				quick <- struct{}{}
				return message{}, nil
			})
		})
		for _, more := range [][]string{nil, want[200:]} {
			r.sendOn(kind, "slow", more...)
			begin := time.Now()
			r.sendOn(kind, "quick", "")
			<-quick
			expect.Between(r, "the quick message's wait", time.Since(begin), 0, 2*time.Second)
			time.Sleep(time.Minute)
		}
		r.finish()
		expect.Equal(r, "runs", r.ran(), want)
		expect.Equal(r, "responses", bodies(r.take("responses")), want)
	})
}

func TestAMovedMessageKeepsItsIDAndHeadersAndRunsOnceIfItsAckIsLost(t *testing.T) {
	bubble(t, func(r *rig) {
		r.mq.Fault = func(op string, _ int) int {
			return map[bool]int{true: http.StatusBadGateway}[op == testmq.Delete && time.Now().Minute() == 0]
		}
		r.send(headers{"job": "a", "binary": "\xff"}, "body")
		first, err := r.mq.Direct("requests").Receive(r.Context(), 1)
		expect.NoError(r, err)
		register := func(s *subscriber.Subscriber) {
			s.HandleFunc("a", nil, func(ctx context.Context, req *request) (message, error) {
				expect.Equal(r, "request", []string{req.ID, req.Queue, req.Headers["binary"]}, []string{first[0].ID, "requests", "\xff"})
				return r.echo(0, nil)(ctx, req)
			}, subscriber.Backlog())
		}
		p := r.process(onSimpleMQ, register)
		time.Sleep(20 * time.Second)
		p.kill()
		r.process(onSimpleMQ, register)
		r.finish()
		expect.Equal(r, "runs", r.ran(), []string{"body"})
	})
}

func TestTheBacklogOfARemovedHandlerIsMatchedAnew(t *testing.T) {
	onBothQueues(t, func(r *rig, kind string) {
		r.sendOn(kind, "kept", numbered("kept", 5)...)
		r.sendOn(kind, "dropped", numbered("dropped", 5)...)
		old := r.process(kind, func(s *subscriber.Subscriber) {
			s.Handle("idle", job("idle"), r.echo(0, nil))
			s.Handle("old", nil, r.echo(10*time.Second, nil), subscriber.Backlog())
		})
		time.Sleep(5 * time.Second)
		r.process(kind, func(s *subscriber.Subscriber) { s.Handle("new", job("kept"), r.echo(0, nil)) })
		time.Sleep(20 * time.Second)
		expect.Equal(r, "runs and dead letters while the old process lives", []int{len(r.ran()), len(r.letters())}, []int{3, 0})
		old.stop()
		r.finish()
		expect.Equal(r, "runs", r.ran(), numbered("kept", 5))
		expect.Equal(r, "dead letters", len(r.letters()), 5)
		expect.Equal(r, "reason", r.letters()[0].Reason, subscriber.ReasonUnmatched)
	})
}

func TestAPausedHandlerLosesNothingAndHoldsUpNoOther(t *testing.T) {
	for _, opt := range []subscriber.HandlerOption{subscriber.MaxConcurrency(1), subscriber.Blocking(), subscriber.Backlog()} {
		onBothQueues(t, func(r *rig, kind string) {
			setPaused := func(paused bool) {
				_, err := pause.Change(r.Context(), r.store, "paused", paused)
				expect.NoError(r, err)
			}
			register := func(s *subscriber.Subscriber) {
				s.Handle("paused", job("paused"), r.echo(2*time.Second, nil), opt)
				s.Handle("other", job("other"), returning("", nil), subscriber.Respond())
			}
			want := numbered("m", 30)
			r.sendOn(kind, "paused", want[:10]...)
			p := r.process(kind, register)
			time.Sleep(3 * time.Second)
			setPaused(true)
			r.sendOn(kind, "other", "")
			time.Sleep(time.Minute)
			expect.Equal(r, "stats", p.subscriber.Stats()[0].Paused, true)
			p.stop()

			r.sendOn(kind, "paused", want[10:20]...)
			r.sendOn(kind, "other", "")
			r.process(kind, register)
			time.Sleep(time.Minute)
			expect.Equal(r, "runs and the other's responses", []int{len(r.ran()), r.mq.Len("responses")}, []int{2, 2})
			setPaused(false)
			r.sendOn(kind, "paused", want[20:]...)
			r.finish()
			expect.Equal(r, "runs", r.ran(), want)
		})
	}
}
