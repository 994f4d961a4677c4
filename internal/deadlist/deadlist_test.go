package deadlist_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/deadlist"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/internal/testmq"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

var (
	quiet = subscriber.WithLogger(slog.New(slog.DiscardHandler))
	all   = deadlist.Filter{}
)

// A sink is a queue that notes what it is sent.
type sink struct {
	subscriber.Queue
	info   subscriber.QueueInfo
	before func(subscriber.Message) error // may refuse a message

	mu    sync.Mutex
	got   []subscriber.Message
	calls int
}

func newSink(name, place string) *sink {
	return &sink{info: subscriber.QueueInfo{Name: name, Place: place}}
}

func (s *sink) Info() subscriber.QueueInfo { return s.info }

func (s *sink) Send(_ context.Context, m subscriber.Message) error { return s.take(m)[0] }

func (s *sink) take(messages ...subscriber.Message) []error {
	time.Sleep(20 * time.Millisecond)
	results := make([]error, len(messages))
	for i, m := range messages {
		if s.before != nil {
			results[i] = s.before(m)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls++
	for i, m := range messages {
		if results[i] == nil {
			s.got = append(s.got, m)
		}
	}
	return results
}

func (s *sink) bodies() (bodies []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.got {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

type batchSink struct{ *sink }

func (s batchSink) SendAll(_ context.Context, messages []subscriber.Message) []error {
	return s.take(messages...)
}

// keep stores a dead letter of a queue, as a subscriber does.
func keep(tb testing.TB, db store.Store, q subscriber.Queue, l subscriber.DeadLetter) {
	tb.Helper()
	l.Queue, l.Place = q.Info().Name, q.Info().Place
	if l.Reason == "" {
		l.Reason = subscriber.ReasonRejected
	}
	_, err := runner.New(runner.Apply([]subscriber.Option{quiet, subscriber.WithStore(db)}).Settings).DeadLetters.Keep(tb.Context(), l)
	expect.NoError(tb, err)
}

func withBody(body string) subscriber.DeadLetter {
	return subscriber.DeadLetter{Message: subscriber.Message{Body: []byte(body)}}
}

// kill stores n dead letters, and returns their bodies from the oldest on.
func kill(tb testing.TB, db store.Store, q subscriber.Queue, n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprint(q.Info().Name, q.Info().Place, "-", i))
		keep(tb, db, q, withBody(bodies[i]))
		time.Sleep(time.Microsecond)
	}
	return bodies
}

func listOf(db store.Store, q subscriber.Queue, opts ...subscriber.Option) deadlist.List {
	return deadlist.List{Letters: subscriber.DeadLetters{Store: db, Requests: q, Options: append(opts, quiet)}}
}

func entries(tb testing.TB, l deadlist.List, f deadlist.Filter) (found []deadlist.Entry) {
	tb.Helper()
	for e, err := range l.Whole(tb.Context(), f) {
		expect.NoError(tb, err)
		found = append(found, e)
	}
	return found
}

func doAll(tb testing.TB, l deadlist.List, action deadlist.Action, f deadlist.Filter) deadlist.Result {
	tb.Helper()
	result, err := l.DoAll(tb.Context(), action, f)
	expect.Equal(tb, "error", err, nil)
	return result
}

// eitherQueue runs a test with a queue that takes one message a call, and with one that takes batches.
func eitherQueue(t *testing.T, test func(*testing.T, *store.Memory, *sink, subscriber.Queue)) {
	for _, name := range []string{"Single", "Batch"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSink("requests", "")
				test(t, new(store.Memory), s, map[string]subscriber.Queue{"Single": s, "Batch": batchSink{s}}[name])
			})
		})
	}
}

func TestOverlappingResendsSendOnceAndInOrder(t *testing.T) {
	eitherQueue(t, func(t *testing.T, db *store.Memory, s *sink, q subscriber.Queue) {
		want := kill(t, db, q, 600)
		var done atomic.Int64
		var operators sync.WaitGroup
		for range 3 {
			operators.Go(func() { done.Add(int64(doAll(t, listOf(db, q), deadlist.Resend, all).Done)) })
		}
		operators.Wait()
		expect.Equal(t, "sent", s.bodies(), want)
		expect.Equal(t, "reported and left", []int{int(done.Load()), len(entries(t, listOf(db, q), all))}, []int{600, 0})
		if _, batches := q.(batchSink); batches {
			expect.Between(t, "calls", s.calls, 3, 10)
		}
	})
}

func TestALetterIsEitherResentOrPurged(t *testing.T) {
	eitherQueue(t, func(t *testing.T, db *store.Memory, s *sink, q subscriber.Queue) {
		kill(t, db, q, 600)
		resent := make(chan int)
		go func() { resent <- doAll(t, listOf(db, q), deadlist.Resend, all).Done }()
		time.Sleep(10 * time.Millisecond)
		purged := doAll(t, listOf(db, q), deadlist.Purge, all).Done
		expect.Equal(t, "resent and purged", <-resent+purged, 600)
		expect.Equal(t, "sent and purged", len(s.bodies())+purged, 600)
	})
}

func TestAResenderThatDiesStrandsNothing(t *testing.T) {
	eitherQueue(t, func(t *testing.T, db *store.Memory, s *sink, q subscriber.Queue) {
		want := kill(t, db, q, 20)
		frozen, thaw := newSink("requests", ""), make(chan struct{})
		frozen.before = func(subscriber.Message) error {
			<-thaw
			return errors.New("the connection is gone")
		}
		late := make(chan int)
		go func() { late <- doAll(t, listOf(db, batchSink{frozen}), deadlist.Resend, all).Done }()
		time.Sleep(time.Second)
		expect.Equal(t, "listed while claimed", len(entries(t, listOf(db, q), all)), 20)

		began := time.Now()
		doAll(t, listOf(db, q), deadlist.Resend, all)
		expect.Equal(t, "sent", s.bodies(), want)
		expect.Between(t, "time", time.Since(began), 10*time.Second, 20*time.Second)
		close(thaw)
		expect.Equal(t, "what the first sends if it wakes", <-late, 0)
	})
}

func TestResendObeysTheRate(t *testing.T) {
	eitherQueue(t, func(t *testing.T, db *store.Memory, s *sink, q subscriber.Queue) {
		want, began := kill(t, db, q, 11), time.Now()
		doAll(t, listOf(db, q, subscriber.WithCallRate(q, 1.0/60)), deadlist.Resend, all)
		expect.Equal(t, "sent", s.bodies(), want)
		expect.Between(t, "time", time.Since(began), 10*time.Minute-time.Second, 11*time.Minute)
	})
}

func TestResendOutlastsThrottlingButNotAnOutage(t *testing.T) {
	for status, wantSent := range map[int]int{http.StatusTooManyRequests: 30, http.StatusBadGateway: 10, http.StatusUnauthorized: 10} {
		synctest.Test(t, func(t *testing.T) {
			ends := time.Now().Add(10 * time.Minute)
			mq := &testmq.Service{RTT: 20 * time.Millisecond, Fault: func(_ string, n int) int {
				if n > 10 && time.Now().Before(ends) {
					return status
				}
				return 0
			}}
			db, q := new(store.Memory), mq.Queue("requests")
			want := kill(t, db, q, 30)
			result, err := listOf(db, q).DoAll(t.Context(), deadlist.Resend, all)
			expect.Equal(t, fmt.Sprint("sent and failed after ", status), []any{result.Done, err != nil}, []any{wantSent, wantSent < 30})

			time.Sleep(time.Until(ends))
			doAll(t, listOf(db, q), deadlist.Resend, all)
			for _, body := range want {
				expect.Equal(t, "next on the queue", string(subscribertest.Next(t, mq.Direct("requests")).Body), body)
			}
			expect.Equal(t, "left on the queue", mq.Len("requests"), 0)
		})
	}
}

func TestResendGoesOnPastALetterThatIsRefused(t *testing.T) {
	eitherQueue(t, func(t *testing.T, db *store.Memory, s *sink, q subscriber.Queue) {
		keep(t, db, q, subscriber.DeadLetter{Reason: subscriber.ReasonUndecodable, Raw: []byte("garbage")})
		want := kill(t, db, q, 5)
		s.before = func(m subscriber.Message) error {
			if string(m.Body) == "requests-2" {
				return subscriber.ErrTooLarge
			}
			return nil
		}
		result, err := listOf(db, q).DoAll(t.Context(), deadlist.Resend, all)
		expect.Fails(t, err, "too large", "never decoded")
		expect.Equal(t, "sent", s.bodies(), slices.Delete(want, 2, 3))
		began := time.Now()
		expect.Equal(t, "failed and purged", []int{result.Failed, doAll(t, listOf(db, q), deadlist.Purge, all).Done}, []int{2, 2})
		expect.Equal(t, "wait for their claims", time.Since(began), 0)
	})
}

func TestAMessageThatDiesAgainAtOnceIsKept(t *testing.T) {
	eitherQueue(t, func(t *testing.T, db *store.Memory, s *sink, q subscriber.Queue) {
		keep(t, db, q, withBody("poison"))
		s.before = func(subscriber.Message) error { // with the same message ID, before the send returns
			keep(t, db, q, withBody("poison"))
			return nil
		}
		doAll(t, listOf(db, q), deadlist.Resend, all)
		expect.Equal(t, "sent and dead", []int{len(s.bodies()), len(entries(t, listOf(db, q), all))}, []int{1, 1})
	})
}

func TestBinaryHeadersSurvive(t *testing.T) {
	eitherQueue(t, func(t *testing.T, db *store.Memory, s *sink, q subscriber.Queue) {
		var want []subscriber.Message
		for _, size := range []int{1, 5000} {
			m := subscriber.Message{Headers: map[string]string{"rabbitmq.correlation_id": strings.Repeat("\xff\x00", size)}, Body: []byte(strings.Repeat("\xfe", size))}
			keep(t, db, q, subscriber.DeadLetter{Message: m})
			want = append(want, m)
			time.Sleep(time.Second)
		}
		doAll(t, listOf(db, q), deadlist.Resend, all)
		expect.Equal(t, "sent", s.got, want)
	})
}

func TestBulkActionsTouchOnlyTheirOwnQueues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(store.Memory)
		events, chores, responses := newSink("events", "mq-1"), newSink("chores", "store"), newSink("responses", "mq-1")
		wantEvents := append(kill(t, db, events, 2), kill(t, db, newSink("events", ""), 1)...)
		wantChores, moved := kill(t, db, chores, 3), kill(t, db, newSink("events", "mq-2"), 1)
		kill(t, db, newSink("mailing", "mq-1"), 2)
		keep(t, db, responses, subscriber.DeadLetter{Reason: subscriber.ReasonUndeliverable, Message: subscriber.Message{Body: []byte("result")}})
		l := deadlist.List{Letters: subscriber.DeadLetters{Store: db, Requests: events, Others: []subscriber.Queue{chores}, Responses: responses}}

		expect.Equal(t, "resend", doAll(t, l, deadlist.Resend, all), deadlist.Result{Done: 7, Foreign: 3})
		expect.Equal(t, "sent", [][]string{events.bodies(), chores.bodies(), responses.bodies()}, [][]string{wantEvents, wantChores, {"result"}})
		expect.Equal(t, "purge", doAll(t, l, deadlist.Purge, all), deadlist.Result{Foreign: 3})
		expect.Fails(t, l.Do(t.Context(), deadlist.Resend, entries(t, l, deadlist.Filter{Queue: "events"})[0].ID), `queue "events" at mq-2`)

		doAll(t, l, deadlist.Resend, deadlist.Filter{Queue: "events", Foreign: true})
		expect.Equal(t, "sent after the broker moved", events.bodies()[3:], moved)
		expect.Equal(t, "purge of any queue", doAll(t, l, deadlist.Purge, deadlist.Filter{Foreign: true}).Done, 2)
	})
}

func TestBulkPurgeSparesChildrenAndOtherRecipes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fails := func(name string) *recipe.Recipe {
			return recipe.New(name, recipe.Step("fail", func(context.Context, *recipe.Run[struct{}]) error { return errors.New("no") }).Retry(subscriber.Retry{MaxAttempts: 1}))
		}
		order := recipe.New("order", recipe.Each("items", fails("reserve"), func(context.Context, *recipe.Run[struct{}]) ([]struct{}, error) { return []struct{}{{}}, nil }))
		db := new(store.Memory)
		worker, own := recipe.NewEngine(db, quiet), recipe.NewEngine(db, quiet)
		worker.Add(order, fails("mail"), fails("foreign"))
		own.Add(order, fails("mail"))
		ctx, stop := context.WithCancel(t.Context())
		var working sync.WaitGroup
		working.Go(func() { expect.Equal(t, "end of Run", worker.Run(ctx), nil) })
		defer working.Wait()
		defer stop()
		for _, name := range []string{"mail", "order", "foreign", "mail"} {
			_, err := worker.Start(ctx, name, struct{}{})
			expect.NoError(t, err)
			time.Sleep(time.Second)
		}

		l := deadlist.List{Runs: own}
		stale, err := l.Select(ctx, deadlist.Filter{Handler: "mail"})
		expect.NoError(t, err)
		expect.Equal(t, "resend", doAll(t, l, deadlist.Resend, deadlist.Filter{Handler: "MAIL"}).Done, 2)
		time.Sleep(time.Second)
		result, err := l.Apply(ctx, deadlist.Purge, stale, func(deadlist.Result) {})
		expect.Equal(t, "purge of runs that have died again", []any{result, err}, []any{deadlist.Result{Gone: 2}, nil})

		result, err = l.DoAll(ctx, deadlist.Purge, all)
		expect.Fails(t, err, "runs cancel")
		expect.Equal(t, "done, failed and foreign", []int{result.Done, result.Failed, result.Foreign}, []int{2, 1, 1})
	})
}

func TestSearchLooksEverywhere(t *testing.T) {
	db, q, padding := new(store.Memory), newSink("requests", ""), strings.Repeat("x", 10_000)
	for name, l := range map[string]subscriber.DeadLetter{
		"id":            {MessageID: "Needle-1"},
		"cause":         {Cause: "no NEEDLE"},
		"header":        {Message: subscriber.Message{Headers: map[string]string{"x-order": "needle"}}},
		"binary header": {Message: subscriber.Message{Headers: map[string]string{"x-order": "\xffneedle"}}},
		"large header":  {Message: subscriber.Message{Headers: map[string]string{"x-order": padding + "needle"}}},
		"body":          withBody("\xffneedle"),
		"large body":    withBody(padding + "needle" + padding),
		"raw":           {Reason: subscriber.ReasonUndecodable, Raw: []byte(padding + "needle")},
		"none":          withBody(padding),
	} {
		l.Handler = name
		l.MessageID += name
		keep(t, db, q, l)
	}
	kill(t, db, q, 600)
	l := listOf(db, q)
	var found []string
	for _, e := range entries(t, l, deadlist.Filter{Search: " nEEdle "}) {
		found = append(found, e.Handler)
		expect.Equal(t, "found by its ID", len(entries(t, l, deadlist.Filter{Search: strings.ToUpper(e.ID)})), 1)
	}
	slices.Sort(found)
	expect.Equal(t, "found", found, []string{"binary header", "body", "cause", "header", "id", "large body", "large header", "raw"})
	expect.Equal(t, "whole body", *entries(t, l, deadlist.Filter{Handler: "large body"})[0].Body, padding+"needle"+padding)

	_, err := l.DoAll(t.Context(), deadlist.Purge, deadlist.Filter{Search: " "})
	expect.Fails(t, err, "nothing but space")
	expect.Equal(t, "purged and left", []int{doAll(t, l, deadlist.Purge, deadlist.Filter{Search: "needle"}).Done, len(entries(t, l, all))}, []int{8, 601})
}
