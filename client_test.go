package subscriber_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testmq"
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
