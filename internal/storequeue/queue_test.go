package storequeue_test

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber/internal/envelope"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

// bubble is a queue in memory on a fake clock.
type bubble struct {
	*testing.T
	store *store.Memory
	queue *storequeue.Queue
}

func inBubble(t *testing.T, test func(bubble)) {
	synctest.Test(t, func(t *testing.T) {
		m := new(store.Memory)
		q := storequeue.InMemory(m, "jobs")
		defer q.Close()
		test(bubble{t, m, q})
	})
}

func (b bubble) send(body string, o queue.SendOptions) {
	b.Helper()
	expect.NoError(b, b.queue.SendWith(b.Context(), queue.Message{Body: []byte(body)}, o))
}

func (b bubble) receive(wait time.Duration) []*queue.Delivery {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.Context(), wait)
	defer cancel()
	got, err := b.queue.Receive(ctx, 10)
	expect.NoError(b, err)
	return got
}

// drain acks what is ready, and returns the bodies.
func (b bubble) drain() (bodies []string) {
	b.Helper()
	for _, d := range b.receive(time.Second) {
		expect.NoError(b, d.Ack(b.Context()))
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}

func TestADelayedMessageComesOnTime(t *testing.T) {
	inBubble(t, func(b bubble) {
		start := time.Now()
		b.send("later", queue.SendOptions{Delay: 90500 * time.Millisecond})
		time.Sleep(time.Minute)
		depth, err := b.queue.Depth(b.Context())
		expect.NoError(b, err)
		expect.Equal(b, "depth", depth, queue.Depth{Messages: 1})
		expect.Equal(b, "messages", len(b.receive(time.Hour)), 1)
		expect.Equal(b, "waited", time.Since(start), 90500*time.Millisecond)
	})
}

func TestRepeatsWithinADayAreOneMessage(t *testing.T) {
	inBubble(t, func(b bubble) {
		once := queue.SendOptions{ID: "order-1"}
		b.send("first", once)
		b.send("while queued", once)
		first := b.receive(time.Second)
		expect.Equal(b, "messages", len(first), 1)
		expect.NoError(b, first[0].Ack(b.Context()))
		expect.NoError(b, first[0].Ack(b.Context()))
		time.Sleep(23 * time.Hour)
		b.send("after the ack", once)
		expect.Equal(b, "messages", len(b.drain()), 0)

		time.Sleep(time.Hour)
		b.send("next day", once)
		second := b.receive(time.Second)
		expect.Equal(b, "body", string(second[0].Body), "next day")
		expect.Equal(b, "same ID", second[0].ID == first[0].ID, false)

		time.Sleep(25 * time.Hour)
		b.send("beside an unacked one", once)
		expect.Equal(b, "bodies", b.drain(), []string{"next day", "beside an unacked one"})
		b.send("repeat of that", once)
		expect.Equal(b, "messages", len(b.drain()), 0)

		time.Sleep(25 * time.Hour)
		b.send("other", queue.SendOptions{ID: "order-2"})
		b.drain()
		left, err := b.store.Backlogs(b.Context(), "")
		expect.NoError(b, err)
		expect.Equal(b, "tombstones", left[storequeue.Tombstones].Count, 1)
	})
}

func TestContentOfFormat1AndOfTheServerIsRead(t *testing.T) {
	inBubble(t, func(b bubble) {
		headers := map[string]string{"job": "x"}
		large := bytes.Repeat([]byte{0xff}, 5000)
		noted := append(envelope.Encode(headers, []byte("old"), 1000), "@1:1700000000000"...)
		expect.NoError(b, b.store.Write(b.Context(), store.Write{Record: store.Record{ID: "old", Queue: "message:jobs", Data: noted}})[0])
		expect.NoError(b, b.queue.SendRaw(b.Context(), envelope.Encode(headers, large, 1<<20)))
		expect.NoError(b, b.queue.SendRaw(b.Context(), []byte("not@base64")))
		got := b.receive(time.Second)
		expect.Equal(b, "format 1", got[0].Message, queue.Message{Headers: headers, Body: []byte("old")})
		expect.Equal(b, "large", got[1].Message, queue.Message{Headers: headers, Body: large})
		expect.Equal(b, "raw", string(got[2].Raw), "not@base64")
		expect.Fails(b, got[2].Err, "base64")
	})
}

func TestAReceiptKnowsItsOwnLease(t *testing.T) {
	inBubble(t, func(b bubble) {
		b.send("x", queue.SendOptions{})
		first := b.receive(time.Second)[0]
		expect.NoError(b, first.Release(b.Context(), 0))
		expect.NoError(b, first.Release(b.Context(), 0))
		second := b.receive(time.Second)[0]
		expect.Is(b, first.Release(b.Context(), 0), queue.ErrLeaseLost)
		_, err := first.Extend(b.Context())
		expect.Is(b, err, queue.ErrLeaseLost)
		_, err = second.Extend(b.Context())
		expect.NoError(b, err)
	})
}

func TestAMessageOfALaterReleaseIsLeftAlone(t *testing.T) {
	inBubble(t, func(b bubble) {
		later := store.Record{ID: "later", Kind: "unknown", Queue: "message:jobs", Data: []byte("data")}
		expect.NoError(b, b.store.Write(b.Context(), store.Write{Record: later})[0])
		expect.NoError(b, b.queue.Send(b.Context(), queue.Message{Body: []byte("known")}))
		expect.Equal(b, "bodies", b.drain(), []string{"known"})
		depth, err := b.queue.Depth(b.Context())
		expect.NoError(b, err)
		expect.Equal(b, "messages left", depth.Messages, 1)
	})
}

func TestFindingOrderedMessagesAgainDoesNotKeepOthersHidden(t *testing.T) {
	inBubble(t, func(b bubble) {
		b.send("plain", queue.SendOptions{})
		b.send("ordered", queue.SendOptions{})
		receiver := b.queue.InOrder(func(m queue.Message) bool { return string(m.Body) == "ordered" })
		takeOver := func() (bodies []string) {
			receiver.ReceiveAs("turn")
			ctx, cancel := context.WithTimeout(b.Context(), time.Second)
			defer cancel()
			got, err := receiver.Receive(ctx, 10)
			expect.NoError(b, err)
			for _, d := range got {
				bodies = append(bodies, string(d.Body))
			}
			return bodies
		}
		expect.Equal(b, "received", takeOver(), []string{"plain", "ordered"})
		time.Sleep(storequeue.Lease * 2 / 3)
		expect.Equal(b, "found again", takeOver(), []string{"ordered"})
		time.Sleep(storequeue.Lease * 2 / 3)
		expect.Equal(b, "back on the queue", b.drain(), []string{"plain"})
	})
}
