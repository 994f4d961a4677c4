package subscribertest

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
)

// TestQueue checks that a queue keeps the contract of [subscriber.Queue]. For
// each check, create makes an empty queue at the broker and returns a function
// that connects to it. The suite closes what it opens. A lease should last from
// one to a few seconds, since some checks wait for one to end.
func TestQueue(t *testing.T, create func(t *testing.T) func() subscriber.Queue) {
	for name, check := range map[string]func(queueCheck){
		"RoundTrip":       queueCheck.roundTrip,
		"TooLarge":        queueCheck.tooLarge,
		"Empty":           queueCheck.empty,
		"Release":         queueCheck.release,
		"HeldStaysHeld":   queueCheck.heldStaysHeld,
		"CloseRedelivers": queueCheck.closeRedelivers,
		"ManySenders":     queueCheck.manySenders,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := queueCheck{T: t, connect: create(t)}
			c.queue = c.connect()
			t.Cleanup(func() { must(t, c.queue.Close()) })
			check(c)
		})
	}
}

type queueCheck struct {
	*testing.T
	queue   subscriber.Queue
	connect func() subscriber.Queue
}

func (c queueCheck) send(body string) {
	c.Helper()
	must(c, c.queue.Send(c.Context(), subscriber.Message{Body: []byte(body)}))
}

func (c queueCheck) poll(q subscriber.Queue, limit int) []*subscriber.Delivery {
	c.Helper()
	wait := 200 * time.Millisecond
	if q.Info().Polled {
		wait = patience
	}
	ctx, cancel := context.WithTimeout(c.Context(), wait)
	defer cancel()
	got, err := q.Receive(ctx, limit)
	must(c, err)
	if len(got) > limit {
		c.Fatalf("received %d messages, over the limit of %d", len(got), limit)
	}
	return got
}

func (c queueCheck) next(q subscriber.Queue) *subscriber.Delivery {
	c.Helper()
	var got []*subscriber.Delivery
	Eventually(c, "a message arrives", func() bool { got = c.poll(q, 1); return len(got) > 0 })
	must(c, got[0].Err)
	return got[0]
}

func (c queueCheck) roundTrip() {
	// Only headers with this prefix cross every broker.
	headers := map[string]string{"rabbitmq.header.job": "<a & 名前>", "rabbitmq.header.Empty": ""}
	for _, body := range []string{"text\n", "", "\x00\xff\xfe", `{"body":"inner"}`, string(bytes.Repeat([]byte("<"), 150_000))} {
		must(c, c.queue.Send(c.Context(), subscriber.Message{Headers: headers, Body: []byte(body)}))
		d := c.next(c.queue)
		equal(c, "body", string(d.Body), body)
		for key, want := range headers {
			got, ok := d.Headers[key]
			equal(c, key, fmt.Sprint(got, ok), fmt.Sprint(want, true))
		}
		must(c, d.Ack(c.Context()))
	}
}

func (c queueCheck) tooLarge() {
	is(c, c.queue.Send(c.Context(), subscriber.Message{Body: make([]byte, c.queue.Info().MaxSize+1)}), subscriber.ErrTooLarge)
	c.send("after")
	equal(c, "body", string(c.next(c.queue).Body), "after")
}

func (c queueCheck) empty() {
	equal(c, "messages", len(c.poll(c.queue, 5)), 0)
	info := c.queue.Info()
	equal(c, "described", info.System != "" && info.Name != "" && info.MaxSize > 0, true)
}

func (c queueCheck) release() {
	const delay = 300 * time.Millisecond
	c.send("again")
	first, start := c.next(c.queue), time.Now()
	must(c, first.Release(c.Context(), delay))
	second := c.next(c.queue)
	equal(c, "redelivered before the delay", time.Since(start) < delay, false)
	equal(c, "ID", second.ID, first.ID)
	equal(c, "body", string(second.Body), "again")
	if second.Attempt != 0 {
		equal(c, "attempt", second.Attempt, 2)
	}
	must(c, second.Ack(c.Context()))
}

func (c queueCheck) heldStaysHeld() {
	c.send("held")
	d, other := c.next(c.queue), c.connect()
	defer other.Close()
	watch := func(extend bool) {
		for end := time.Now().Add(d.Lease*3/2 + 200*time.Millisecond); time.Now().Before(end); time.Sleep(d.Lease / 10) {
			if extend {
				lease, err := d.Extend(c.Context())
				must(c, err)
				equal(c, "lease left", lease > 0, true)
			}
			equal(c, "messages for another receiver", len(c.poll(other, 1)), 0)
		}
	}
	watch(d.Lease > 0)
	equal(c, "lost", d.Lost != nil && d.Lost.Err() != nil, false)
	must(c, d.Ack(c.Context()))
	watch(false)
}

func (c queueCheck) closeRedelivers() {
	c.send("kept")
	other := c.connect()
	first := c.next(other)
	must(c, other.Close())
	equal(c, "ID", c.next(c.queue).ID, first.ID)
}

func (c queueCheck) manySenders() {
	const senders, each = 8, 10
	var wg sync.WaitGroup
	var want, got []string
	for range senders {
		wg.Go(func() {
			for i := range each {
				// Equal bodies are still different messages.
				if err := c.queue.Send(c.Context(), subscriber.Message{Body: fmt.Append(nil, i)}); err != nil {
					c.Error(err)
				}
			}
		})
		for i := range each {
			want = append(want, fmt.Sprint(i))
		}
	}
	wg.Wait()
	seen := map[string]bool{}
	Eventually(c, "all have arrived", func() bool {
		for _, d := range c.poll(c.queue, 16) {
			if !seen[d.ID] {
				seen[d.ID], got = true, append(got, string(d.Body))
			}
			must(c, d.Ack(c.Context()))
		}
		return len(got) >= len(want)
	})
	slices.Sort(want)
	slices.Sort(got)
	equal(c, "bodies", got, want)
}
