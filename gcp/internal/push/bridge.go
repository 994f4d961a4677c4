package push

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp/internal/rpc"
)

// Cloud Tasks slows the whole queue on 429 and 503, and leaves 5xx answers out
// of a task's execution count. Pub/Sub takes all three alike.
const (
	statusReleased = http.StatusConflict
	statusAgain    = http.StatusInternalServerError
	statusFull     = http.StatusServiceUnavailable
)

// Waiting pushes share one budget of bytes. Each takes at least a fixed share,
// which bounds their number too.
const (
	maxWaiting      = 1024
	maxWaitingBytes = 256 << 20
)

// A Decoder makes the delivery of an authentic push, which receipt answers.
// The key is the same for the push and its redeliveries, and for no other.
// An error refuses the push as malformed.
type Decoder func(r *http.Request, body []byte, receipt *Receipt) (d *subscriber.Delivery, key string, err error)

// A Bridge holds each push open from its arrival until its delivery is settled.
type Bridge struct {
	// Wait is how long a push waits for a Receive.
	Wait time.Duration

	gate    *Gate
	merger  *Merger
	decode  Decoder
	room    *semaphore.Weighted
	offers  chan *subscriber.Delivery // unbuffered, so that a push that is refused cannot also be received
	running context.Context
	stop    context.CancelFunc
}

// NewBridge returns an open bridge for a sender that waits at most deadline for an answer.
func NewBridge(gate *Gate, deadline time.Duration, decode Decoder) *Bridge {
	b := &Bridge{
		Wait:   deadline,
		merger: NewMerger(gate),
		gate:   gate,
		decode: decode,
		room:   semaphore.NewWeighted(maxWaitingBytes),
		offers: make(chan *subscriber.Delivery),
	}
	b.running, b.stop = context.WithCancel(context.Background())
	return b
}

// Close refuses every open push, and all that follow.
func (b *Bridge) Close() { b.stop() }

// Receive waits for a push and returns it with others that are waiting.
func (b *Bridge) Receive(ctx context.Context, limit int) ([]*subscriber.Delivery, error) {
	if err := b.gate.Check(); err != nil {
		return nil, err
	}
	var got []*subscriber.Delivery
	select {
	case d := <-b.offers:
		got = append(got, d)
	case <-ctx.Done():
		return nil, nil
	case <-b.running.Done():
		return nil, rpc.ErrClosed
	}
	for len(got) < limit {
		select {
		case d := <-b.offers:
			got = append(got, d)
		default:
			return got, nil
		}
	}
	return got, nil
}

func (b *Bridge) ServeHTTP(w http.ResponseWriter, r *http.Request) { b.gate.Serve(w, r, b.serve) }

func (b *Bridge) serve(w http.ResponseWriter, r *http.Request, body []byte) {
	receipt := newReceipt()
	d, key, err := b.decode(r, body, receipt)
	if err != nil {
		b.gate.refuse(w, r, http.StatusBadRequest, err)
		return
	}
	d.Lost = receipt.lost
	size := len(body)
	acked := false
	answered := b.merger.Serve(w, r, key, func(job *Job) Answer {
		receipt.job = job
		if status, err := b.offer(job, d, size); err != nil {
			return Answer{Status: status, Cause: err}
		}
		answer := b.awaitVerdict(job, receipt)
		acked = answer == Done
		return answer
	})
	if acked && answered {
		close(receipt.settled)
	} else if acked {
		receipt.lose(subscriber.ErrLeaseLost)
	}
}

// offer returns nil once a receiver has the delivery, and otherwise the refusal.
// A refusal uses up one of the sender's attempts, so it waits as long as the sender can.
func (b *Bridge) offer(job *Job, d *subscriber.Delivery, size int) (status int, err error) {
	share := int64(max(size, maxWaitingBytes/maxWaiting))
	if !b.room.TryAcquire(share) {
		return statusFull, errors.New("too many pushes are waiting")
	}
	defer b.room.Release(share)
	for {
		left := b.Wait - time.Since(job.Newest())
		if left <= 0 {
			return statusAgain, fmt.Errorf("message %s was not received within %v", d.ID, b.Wait)
		}
		select {
		case b.offers <- d:
			return 0, nil
		case <-time.After(left):
		case <-job.Context.Done():
			return statusAgain, fmt.Errorf("the request ended before message %s was received", d.ID)
		case <-b.running.Done():
			return statusAgain, rpc.ErrClosed
		}
	}
}

func (b *Bridge) awaitVerdict(job *Job, receipt *Receipt) Answer {
	var v verdict
	select {
	case v = <-receipt.verdicts:
	case <-job.Context.Done():
		receipt.lose(subscriber.ErrLeaseLost)
		return Answer{Status: statusAgain, Cause: errRequestsEnded}
	case <-b.running.Done():
		receipt.lose(subscriber.ErrLeaseLost)
		return Answer{Status: statusAgain, Cause: rpc.ErrClosed}
	}
	if v.ack {
		return Done
	}
	close(receipt.settled)
	// A refused push comes again at once, so the delay is spent before refusing it.
	select {
	case <-time.After(v.after):
	case <-job.Context.Done():
	case <-b.running.Done():
	}
	return Answer{Status: statusReleased}
}
