package subscriber_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testmq"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func (r *rig) client() *subscriber.Client {
	r.Cleanup(func() { time.Sleep(time.Second) }) // its last poll ends by itself
	return subscriber.NewClient(r.mq.Queue("requests"), subscriber.WithResponseQueue(r.mq.Queue("responses")), quiet)
}

func TestCallersGetTheirOwnResponses(t *testing.T) {
	bubble(t, func(r *rig) {
		expect.NoError(r, r.mq.Direct("responses").Send(r.Context(), message{Body: []byte("a stranger's")}))
		s := r.subscriber()
		s.Handle("echo", nil, r.echo(time.Second, nil), subscriber.Respond(), subscriber.MaxConcurrency(8))
		start(r, s)
		ctx, cancel := context.WithTimeout(r.Context(), time.Hour)
		defer cancel()
		clients := []*subscriber.Client{r.client(), r.client()}
		var wg sync.WaitGroup
		for i := range 20 {
			wg.Go(func() {
				response, err := clients[i%2].Call(ctx, message{Body: fmt.Append(nil, i)})
				expect.Equal(r, "response", fmt.Sprint(string(response.Body), err), fmt.Sprint(fmt.Sprint(i), nil))
			})
		}
		wg.Wait()
		expect.Equal(r, "left", bodies(r.take("responses")), []string{"a stranger's"})
	})
}

func TestCallFailures(t *testing.T) {
	bubble(t, func(r *rig) {
		s := r.subscriber()
		s.Handle("silent", job("silent"), r.echo(0, nil))
		start(r, s)
		_, err := r.client().Call(r.Context(), message{Headers: headers{"job": "misspelt"}})
		expect.Fails(r, err, "no handler matches")
		_, err = r.client().Call(r.Context(), message{Headers: headers{"job": "silent"}})
		expect.Is(r, err, context.DeadlineExceeded)
	})
}

func TestSendRetriesAnOutageButNotARefusal(t *testing.T) {
	bubble(t, func(r *rig) {
		r.mq.Fault = func(_ string, n int) int {
			return map[int]int{1: http.StatusBadGateway, 2: testmq.Hang, 4: http.StatusUnauthorized}[n]
		}
		expect.NoError(r, r.client().Send(r.Context(), message{}))
		results := r.client().SendAll(r.Context(), make([]message, 3))
		for _, err := range results {
			expect.Is(r, err, subscriber.ErrRefused)
		}
		expect.Equal(r, "calls and messages", []int{r.mq.Calls(testmq.Send), r.mq.Len("requests")}, []int{4, 1})
	})
}

func TestAClientWithoutAQueueGivesErrors(t *testing.T) {
	client := subscriber.NewClient(nil, subscriber.WithResponseQueue(subscribertest.NewQueue("responses")))
	_, err := client.Call(t.Context(), message{})
	for _, err := range append(client.SendAll(t.Context(), []message{{}}), client.Send(t.Context(), message{}), err) {
		expect.Fails(t, err, "no request queue")
	}
}

// A deferredTx applies its writes when it is committed.
type deferredTx struct {
	store.Records
	writes []store.Write
}

func (tx *deferredTx) Write(_ context.Context, writes ...store.Write) []error {
	tx.writes = append(tx.writes, writes...)
	return make([]error, len(writes))
}

func TestSendOptionsWorkInAStoreAndAreRefusedElsewhere(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := &deferredTx{Records: r.store}
		inStore := subscriber.NewClient(r.queueOn(inTheStore, r.store, nil))
		elsewhere := subscriber.NewClient(r.mq.Queue("requests"))
		for _, send := range []struct {
			body string
			opt  subscriber.SendOption
		}{{"delayed", subscriber.Delay(time.Minute)}, {"once", subscriber.DedupID("1")}, {"again", subscriber.DedupID("1")}, {"in a transaction", subscriber.InTx(tx)}} {
			m := message{Body: []byte(send.body)}
			expect.NoError(r, inStore.SendAll(r.Context(), []message{m}, send.opt)[0])
			expect.Is(r, elsewhere.Send(r.Context(), m, send.opt), errors.ErrUnsupported)
		}
		r.process(inTheStore, func(s *subscriber.Subscriber) { s.Handle("a", nil, r.echo(0, nil)) })
		time.Sleep(59 * time.Second)
		expect.Equal(r, "runs", r.ran(), []string{"once"})
		expect.NoError(r, r.store.Write(r.Context(), tx.writes...)[0])
		r.finish()
		expect.Equal(r, "runs", r.ran(), []string{"once", "in a transaction", "delayed"})
	})
}

// An unhashableQueue would panic as the key of a map, and in ==.
type unhashableQueue struct {
	subscriber.Queue
	tags []string
}

func TestClientsOfOneQueueShareItsCap(t *testing.T) {
	bubble(t, func(r *rig) {
		capped := unhashableQueue{r.mq.Direct("requests"), []string{"a"}}
		var wg sync.WaitGroup
		begin := time.Now()
		for range 3 {
			client := subscriber.NewClient(capped, subscriber.WithCallRate(capped, 10), subscriber.WithCallRate(unhashableQueue{}, 1))
			wg.Go(func() { expect.NoError(r, errors.Join(client.SendAll(r.Context(), make([]message, 20))...)) })
		}
		wg.Wait()
		expect.Between(r, "time for 60 calls", time.Since(begin), 5800*time.Millisecond, 6200*time.Millisecond)
	})
}
