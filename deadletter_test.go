package subscriber_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
)

func TestUnusableMessagesAreKeptAndCanBeResent(t *testing.T) {
	bubble(t, func(r *rig) {
		expect.NoError(r, r.mq.Direct("requests").SendRaw(r.Context(), []byte("NotBase64")))
		r.send(headers{"job": "misspelt", "rabbitmq.reply_to": "me"}, "\xff order")
		r.send(headers{"job": "strict"}, "not JSON")
		s := r.subscriber(subscriber.WithDeadLetterQueue(r.mq.Queue("dead-letters")))
		s.Handle("strict", job("strict"), subscriber.JSON(func(context.Context, *request, struct{}) (int, error) { return 0, nil }), subscriber.Blocking())
		stop := start(r, s)
		expect.Contains(r, string(r.response().Body), "no handler matches") // only the RPC caller is answered
		stop()

		kept := map[subscriber.Reason]subscriber.DeadLetter{}
		for _, l := range r.letters() {
			kept[l.Reason] = l
		}
		expect.Equal(r, "raw", string(kept[subscriber.ReasonUndecodable].Raw), "NotBase64")
		expect.Equal(r, "body", string(kept[subscriber.ReasonUnmatched].Body), "\xff order")
		expect.Equal(r, "handler", kept[subscriber.ReasonRejected].Handler, "strict")
		published := r.take("dead-letters")
		expect.Equal(r, "published", len(published), 3)
		for _, m := range published {
			expect.Equal(r, "cause", m.Headers["x-dead-cause"], kept[subscriber.Reason(m.Headers["x-dead-reason"])].Cause)
		}

		id := kept[subscriber.ReasonUndecodable].ID
		expect.Fails(r, subscriber.DeadLetters{Store: r.store, Requests: r.mq.Queue("another")}.Resend(r.Context(), id), `belongs to queue "requests"`)
		letters := subscriber.DeadLetters{Store: r.store, Requests: r.mq.Queue("requests")}
		expect.NoError(r, letters.Resend(r.Context(), id))
		expect.Is(r, letters.Resend(r.Context(), id), subscriber.ErrNotFound)
		again, err := r.mq.Direct("requests").Receive(r.Context(), 1)
		expect.NoError(r, err)
		expect.Equal(r, "resent", string(again[0].Raw), "NotBase64")
		expect.NoError(r, letters.Purge(r.Context(), kept[subscriber.ReasonRejected].ID))
		expect.Equal(r, "left", len(r.letters()), 1)
	})
}

func TestWithNowhereToKeepItAMessageStays(t *testing.T) {
	for _, discard := range []bool{false, true} {
		bubble(t, func(r *rig) {
			opts := []subscriber.Option{subscriber.WithStore(nil), quiet}
			if discard {
				opts = append(opts, subscriber.WithDiscard())
			}
			r.put("misspelt", 1)
			s := r.subscriber(opts...)
			s.Handle("a", job("a"), r.echo(0, nil))
			start(r, s)
			time.Sleep(time.Minute)
			expect.Equal(r, "deleted", r.mq.Len("requests") == 0, discard)
		})
	}
}

func TestFailingStoreLosesNothingAndBlocksNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.store.fail(errors.New("the disk is full"))
		r.put("misspelt", 1)
		r.put("a", 5)
		s := r.subscriber(quiet)
		s.Handle("a", job("a"), r.echo(0, nil))
		start(r, s)
		time.Sleep(time.Minute)
		expect.Equal(r, "runs and requests", []int{len(r.ran()), r.mq.Len("requests")}, []int{5, 1})
		expect.Fails(r, s.Ready(r.Context()), "the disk is full")
		r.store.fail(nil)
		expect.NoError(r, s.Ready(r.Context()))
		r.drain()
		expect.Equal(r, "letters", len(r.letters()), 1)
	})
}

func TestFullSizedMessageFitsTheDeadLetterQueue(t *testing.T) {
	bubble(t, func(r *rig) {
		body := strings.Repeat("x", 191_980)
		r.send(nil, body)
		s := r.subscriber(subscriber.WithStore(nil), subscriber.WithDeadLetterQueue(r.mq.Queue("dead-letters")))
		s.Handle("a", job("a"), r.echo(0, nil))
		start(r, s)
		r.drain()
		expect.Equal(r, "published", bodies(r.take("dead-letters")), []string{body})
	})
}
