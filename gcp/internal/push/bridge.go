package push

import (
	"cmp"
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
// An error refuses the push as malformed.
type Decoder func(r *http.Request, body []byte, receipt *Receipt) (*subscriber.Delivery, error)

// A Bridge holds each push open from its arrival until its delivery is settled.
type Bridge struct {
	// Wait is how long a push waits for a Receive.
	Wait time.Duration

	gate    *Gate
	decode  Decoder
	room    *semaphore.Weighted
	offers  chan *subscriber.Delivery // unbuffered: a push is the request's or the receiver's, never between
	running context.Context
	stop    context.CancelFunc
}

// NewBridge returns an open bridge.
func NewBridge(gate *Gate, decode Decoder) *Bridge {
	b := &Bridge{
		Wait:   30 * time.Second,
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

func (b *Bridge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !b.gate.Admit(w, r) {
		return
	}
	receipt := newReceipt()
	if !b.offer(w, r, receipt) {
		return
	}
	select {
	case v := <-receipt.verdicts:
		b.answer(w, r, receipt, v)
	case <-r.Context().Done():
		receipt.lose(subscriber.ErrLeaseLost)
		b.gate.Refuse(w, r, statusAgain, errors.New("the request ended before the message was settled"))
	case <-b.running.Done():
		receipt.lose(subscriber.ErrLeaseLost)
		b.gate.Refuse(w, r, statusAgain, rpc.ErrClosed)
	}
}

// offer reports whether a receiver took the push. If not, it has been answered.
func (b *Bridge) offer(w http.ResponseWriter, r *http.Request, receipt *Receipt) bool {
	size := b.gate.maxBody
	if r.ContentLength >= 0 {
		size = min(size, r.ContentLength)
	}
	size = max(size, maxWaitingBytes/maxWaiting)
	if !b.room.TryAcquire(size) {
		b.gate.Refuse(w, r, statusFull, errors.New("too many pushes are waiting"))
		return false
	}
	defer b.room.Release(size)

	body, ok := b.gate.Read(w, r)
	if !ok {
		return false
	}
	d, err := b.decode(r, body, receipt)
	if err != nil {
		b.gate.Refuse(w, r, http.StatusBadRequest, err)
		return false
	}
	d.Lost = receipt.lost
	select {
	case b.offers <- d:
		return true
	case <-time.After(b.Wait):
		err = fmt.Errorf("message %s was not received within %v", d.ID, b.Wait)
	case <-r.Context().Done():
		err = fmt.Errorf("the request ended before message %s was received", d.ID)
	case <-b.running.Done():
		err = rpc.ErrClosed
	}
	b.gate.Refuse(w, r, statusAgain, err)
	return false
}

func (b *Bridge) answer(w http.ResponseWriter, r *http.Request, receipt *Receipt, v verdict) {
	if v.ack {
		w.WriteHeader(http.StatusNoContent)
		// The process may exit as soon as Ack returns.
		if err := cmp.Or(r.Context().Err(), http.NewResponseController(w).Flush()); err != nil && !errors.Is(err, http.ErrNotSupported) {
			receipt.lose(fmt.Errorf("%w: %w", subscriber.ErrLeaseLost, err))
			return
		}
		close(receipt.settled)
		return
	}
	close(receipt.settled)
	// A refused push comes again at once, so the refusal itself is what waits.
	select {
	case <-time.After(v.after):
	case <-r.Context().Done():
	case <-b.running.Done():
	}
	http.Error(w, "the message was released", statusReleased)
}
