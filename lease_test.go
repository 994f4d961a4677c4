package subscriber_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testmq"
)

func TestLongJobsRunOnceWhateverTheClocksSay(t *testing.T) {
	for _, skew := range []time.Duration{0, time.Hour, -time.Hour} {
		bubble(t, func(r *rig) {
			r.mq.Skew = skew
			r.mq.Fault = func(op string, n int) int {
				if op == testmq.Extend {
					return map[int]int{3: testmq.Hang, 9: http.StatusInternalServerError, 12: testmq.LoseReply, 20: http.StatusTooManyRequests}[n]
				}
				return 0
			}
			r.put("slow", 3)
			for range 2 {
				s := r.subscriber()
				s.Handle("slow", nil, r.echo(25*time.Second, nil), subscriber.Respond())
				start(r, s)
			}
			r.drain()
			expect.Equal(r, "runs and responses", []int{len(r.ran()), r.mq.Len("responses")}, []int{3, 3})
		})
	}
}

func TestLostLeaseCancelsTheHandler(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusInternalServerError, testmq.Hang} {
		bubble(t, func(r *rig) {
			r.mq.Fault = func(op string, _ int) int { return map[string]int{testmq.Extend: status}[op] }
			r.put("a", 1)
			first, s := true, r.subscriber()
			s.HandleFunc("a", nil, func(ctx context.Context, _ *request) (message, error) {
				if begin := time.Now(); first {
					<-ctx.Done()
					expect.Is(r, context.Cause(ctx), subscriber.ErrLeaseLost)
					expect.Between(r, "time until the cancellation", time.Since(begin), time.Second, 5*time.Second)
				}
				first = false
				return message{}, ctx.Err()
			}, subscriber.Respond())
			start(r, s)
			expect.Equal(r, "status", r.response().Headers["x-status"], "success")
		})
	}
}

func TestFinishedWorkIsNotRepeated(t *testing.T) {
	early := func(fault int) func(string, int) int {
		return func(op string, n int) int {
			if (op == testmq.Send || op == testmq.Delete) && n <= 3 {
				return fault
			}
			return 0
		}
	}
	for name, fault := range map[string]func(string, int) int{
		"errors": early(http.StatusBadGateway), "refusals": early(http.StatusTooManyRequests), "hangs": early(testmq.Hang),
		"a lost reply to the delete": func(op string, n int) int {
			return map[bool]int{true: testmq.LoseReply}[op == testmq.Delete && n == 1]
		},
		"only receives work for longer than the lease": func(op string, _ int) int {
			return map[bool]int{true: http.StatusServiceUnavailable}[op != testmq.Receive && time.Now().Minute() == 0]
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.mq.Fault = fault
				r.put("charge", 1)
				s := r.subscriber(quiet)
				s.Handle("charge", nil, r.echo(0, nil), subscriber.Respond())
				start(r, s)
				r.response()
				time.Sleep(time.Minute)
				expect.Equal(r, "runs", len(r.ran()), 1)
			})
		})
	}
}

func TestReceiveOutagesAreOutlasted(t *testing.T) {
	bubble(t, func(r *rig) {
		r.mq.Fault = func(op string, n int) int {
			if op != testmq.Receive {
				return 0
			}
			return map[int]int{2: http.StatusUnauthorized, 3: testmq.Hang, 4: http.StatusBadGateway, 5: testmq.LoseReply}[n]
		}
		s := r.subscriber()
		s.Handle("a", nil, r.echo(0, nil), subscriber.Respond())
		start(r, s)
		time.Sleep(time.Second)
		r.put("a", 1)
		expect.Equal(r, "body", string(r.response().Body), "a0")
	})
}
