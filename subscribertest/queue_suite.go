package subscribertest

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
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
			t.Cleanup(func() { expect.NoError(t, c.queue.Close()) })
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
	expect.NoError(c, c.queue.Send(c.Context(), subscriber.Message{Body: []byte(body)}))
}

func (c queueCheck) roundTrip() {
	// Only headers with this prefix cross every broker.
	headers := map[string]string{"rabbitmq.header.job": "<a & 名前>", "rabbitmq.header.Empty": ""}
	for _, body := range []string{"text\n", "", "\x00\xff\xfe", `{"body":"inner"}`, string(bytes.Repeat([]byte("<"), 150_000))} {
		expect.NoError(c, c.queue.Send(c.Context(), subscriber.Message{Headers: headers, Body: []byte(body)}))
		d := next(c, c.queue)
		expect.Equal(c, "body", string(d.Body), body)
		for key, want := range headers {
			got, ok := d.Headers[key]
			expect.Equal(c, key, fmt.Sprint(got, ok), fmt.Sprint(want, true))
		}
		expect.NoError(c, d.Ack(c.Context()))
	}
}

func (c queueCheck) tooLarge() {
	expect.Is(c, c.queue.Send(c.Context(), subscriber.Message{Body: make([]byte, c.queue.Info().MaxSize+1)}), subscriber.ErrTooLarge)
	c.send("after")
	expect.Equal(c, "body", string(next(c, c.queue).Body), "after")
}

func (c queueCheck) empty() {
	expect.Equal(c, "messages", len(poll(c, c.queue, 5)), 0)
	info := c.queue.Info()
	expect.Equal(c, "described", info.System != "" && info.Name != "" && info.MaxSize > 0, true)
}

func (c queueCheck) release() {
	const delay = 300 * time.Millisecond
	c.send("again")
	first, start := next(c, c.queue), time.Now()
	expect.NoError(c, first.Release(c.Context(), delay))
	second := next(c, c.queue)
	expect.Equal(c, "redelivered before the delay", time.Since(start) < delay, false)
	expect.Equal(c, "ID", second.ID, first.ID)
	expect.Equal(c, "body", string(second.Body), "again")
	if second.Attempt != 0 {
		expect.Equal(c, "attempt", second.Attempt, 2)
	}
	expect.NoError(c, second.Ack(c.Context()))
}

func (c queueCheck) heldStaysHeld() {
	c.send("held")
	d, other := next(c, c.queue), c.connect()
	defer other.Close()
	watch := func(extend bool) {
		for end := time.Now().Add(d.Lease*3/2 + 200*time.Millisecond); time.Now().Before(end); time.Sleep(d.Lease / 10) {
			if extend {
				lease, err := d.Extend(c.Context())
				expect.NoError(c, err)
				expect.Equal(c, "lease left", lease > 0, true)
			}
			expect.Equal(c, "messages for another receiver", len(poll(c, other, 1)), 0)
		}
	}
	watch(d.Lease > 0)
	expect.Equal(c, "lost", d.Lost != nil && d.Lost.Err() != nil, false)
	expect.NoError(c, d.Ack(c.Context()))
	watch(false)
}

func (c queueCheck) closeRedelivers() {
	c.send("kept")
	other := c.connect()
	first := next(c, other)
	expect.NoError(c, other.Close())
	expect.Equal(c, "ID", next(c, c.queue).ID, first.ID)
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
		for _, d := range poll(c, c.queue, 16) {
			if !seen[d.ID] {
				seen[d.ID] = true
				got = append(got, string(d.Body))
			}
			expect.NoError(c, d.Ack(c.Context()))
		}
		return len(got) >= len(want)
	})
	slices.Sort(want)
	slices.Sort(got)
	expect.Equal(c, "bodies", got, want)
}
