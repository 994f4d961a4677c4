// Package simplemq is the queue on SAKURA Cloud SimpleMQ, in mqbridge's wire
// format, and a local server for the same API.
//
// SimpleMQ delivers at least once and roughly oldest first. It cannot give a
// message back early, so a released one returns after the queue's visibility timeout.
package simplemq

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/sacloud/simplemq-api-go/apis/v1/message"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/envelope"
)

// DefaultURL is SAKURA's endpoint.
const DefaultURL = "https://simplemq.tk1b.api.sacloud.jp"

const (
	maxContent  = 256_000
	maxEnvelope = maxContent / 4 * 3
)

// A Queue is a [subscriber.Queue] on SimpleMQ.
type Queue struct {
	name, apiKey, url string
	http              *http.Client
	err               error // from New's arguments
}

// An Option configures a Queue.
type Option func(*Queue)

// WithURL replaces [DefaultURL].
func WithURL(url string) Option { return func(q *Queue) { q.url = strings.TrimRight(url, "/") } }

// WithHTTPClient replaces the queue's own client. Its transport should keep
// about three idle connections for each message that is handled at a time.
func WithHTTPClient(c *http.Client) Option { return func(q *Queue) { q.http = c } }

// New returns a queue. A fault in the arguments is reported by its first call.
func New(name, apiKey string, opts ...Option) *Queue {
	q := &Queue{name: name, apiKey: strings.TrimSpace(apiKey), url: DefaultURL, http: newHTTPClient()}
	for _, opt := range opts {
		opt(q)
	}
	if err := CheckName(name); err != nil {
		q.err = fmt.Errorf("%w: %w", subscriber.ErrRefused, err)
	}
	return q
}

// CheckName reports a queue name that SimpleMQ does not allow.
func CheckName(name string) error {
	if message.QueueName(name).Validate() != nil {
		return fmt.Errorf("%.80q is not a SimpleMQ queue name: use 5 to 64 letters, digits and single inner hyphens", name)
	}
	return nil
}

// Info implements [subscriber.Queue].
func (q *Queue) Info() subscriber.QueueInfo {
	return subscriber.QueueInfo{System: "simplemq", Name: q.name, Place: q.place(), MaxSize: maxEnvelope, Polled: true}
}

// place returns the API's URL without any credentials.
func (q *Queue) place() string {
	u, err := url.Parse(q.url)
	if err != nil {
		return ""
	}
	return u.Host + u.Path
}

// Send implements [subscriber.Queue]. Headers and body together may take about 192,000 bytes.
func (q *Queue) Send(ctx context.Context, m subscriber.Message) error {
	if len(m.Body) > maxEnvelope {
		return tooLarge(len(m.Body))
	}
	return q.SendRaw(ctx, envelope.Encode(m.Headers, m.Body, maxContent))
}

func tooLarge(size int) error {
	return fmt.Errorf("the message is %w for SimpleMQ: %d bytes, and the limit is %d with headers and encoding", subscriber.ErrTooLarge, size, maxEnvelope)
}

// SendRaw implements [subscriber.RawSender].
func (q *Queue) SendRaw(ctx context.Context, content []byte) error {
	if len(content) > maxContent {
		return tooLarge(len(content) / 4 * 3)
	}
	body, err := (&message.SendRequest{Content: message.MessageContent(content)}).MarshalJSON()
	if err == nil {
		err = q.call(ctx, http.MethodPost, "", body, new(message.SendMessageOK))
	}
	return markStatus(err, subscriber.ErrUndeliverable, http.StatusBadRequest)
}

// Receive implements [subscriber.Queue].
func (q *Queue) Receive(ctx context.Context, _ int) ([]*subscriber.Delivery, error) {
	var answer message.ReceiveMessageOK
	asked := time.Now()
	if err := q.call(ctx, http.MethodGet, "", nil, &answer); err != nil {
		return nil, markStatus(err, subscriber.ErrRefused, http.StatusBadRequest, http.StatusNotFound)
	}
	var deliveries []*subscriber.Delivery
	for _, m := range answer.Messages {
		r := &receipt{queue: q, id: m.ID, asked: asked, acquired: m.AcquiredAt}
		d := &subscriber.Delivery{Receipt: r, ID: string(m.ID), Created: time.UnixMilli(m.CreatedAt), Lease: r.left(m), Raw: []byte(m.Content)}
		if m.ExpiresAt > 0 {
			d.Expires = r.onOurClock(m.ExpiresAt)
		}
		d.Headers, d.Body, d.Err = envelope.Decode(d.Raw)
		deliveries = append(deliveries, d)
	}
	return deliveries, nil
}

// Check implements [subscriber.Checker]. It tries the key on a message that cannot exist.
func (q *Queue) Check(ctx context.Context) error {
	_, err := (&receipt{queue: q, id: "00000000-0000-0000-0000-000000000000"}).Extend(ctx)
	if errors.Is(err, subscriber.ErrLeaseLost) {
		return nil
	}
	return err
}

// Close implements [subscriber.Queue].
func (q *Queue) Close() error {
	q.http.CloseIdleConnections()
	return nil
}

type receipt struct {
	queue *Queue
	id    message.MessageId
	// asked is when we made the call, on our clock, and acquired is when the server took it, on
	// its own. The pair turns the server's deadlines into durations, however far apart the clocks are.
	asked    time.Time
	acquired int64
}

func (r *receipt) left(m message.Message) time.Duration {
	return max(time.Until(r.onOurClock(m.VisibilityTimeoutAt)), time.Millisecond)
}

// onOurClock returns a time of the server's, in milliseconds, as one of ours that is no later.
func (r *receipt) onOurClock(serverTime int64) time.Time {
	return r.asked.Add(time.Duration(serverTime-r.acquired) * time.Millisecond)
}

func (r *receipt) Ack(ctx context.Context) error {
	err := r.queue.call(ctx, http.MethodDelete, r.id, nil, new(message.DeleteMessageOK))
	err = markStatus(err, subscriber.ErrLeaseLost, http.StatusNotFound)
	if errors.Is(err, subscriber.ErrLeaseLost) {
		return nil // gone already
	}
	return err
}

func (r *receipt) Release(context.Context, time.Duration) error { return nil }

func (r *receipt) Extend(ctx context.Context) (time.Duration, error) {
	var answer message.ExtendMessageTimeoutOK
	if err := r.queue.call(ctx, http.MethodPut, r.id, nil, &answer); err != nil {
		return 0, markStatus(err, subscriber.ErrLeaseLost, http.StatusNotFound)
	}
	return r.left(answer.Message), nil
}
