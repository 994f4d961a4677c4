package cloudtasks

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp/internal/frame"
	"github.com/subscriber/subscriber/gcp/internal/push"
)

// These headers carry a message's identity over to the task that replaces a released one.
const (
	ownPrefix      = "x-subscriber-"
	headerID       = ownPrefix + "id"
	headerAttempts = ownPrefix + "attempts"
	headerCreated  = ownPrefix + "created"
)

const headerTaskName = "X-CloudTasks-TaskName"

// transport matches the HTTP headers that are credentials, or are added on the way.
var transport = regexp.MustCompile(`^(.*authorization|cookie|accept-encoding|connection|content-length|expect|forwarded|keep-alive|te|upgrade|user-agent|via|` +
	`x-(cloudtasks|cloud-trace|appengine|goog|google|forwarded|envoy)-.*)$`)

func (q *Queue) decode(r *http.Request, body []byte, answer *push.Receipt) (*subscriber.Delivery, string, error) {
	name := r.Header.Get(headerTaskName)
	if name == "" {
		return nil, "", errors.New("not a push from Cloud Tasks: it has no X-CloudTasks-TaskName header")
	}
	headers := map[string]string{}
	for key, values := range r.Header {
		key = strings.ToLower(key)
		if !transport.MatchString(key) {
			headers[key] = strings.Join(values, ",")
		}
	}
	count := func(header string) int {
		n, _ := strconv.ParseUint(r.Header.Get(header), 10, 30) // absent is 0
		return int(n)
	}
	d := &subscriber.Delivery{
		ID: cmp.Or(headers[headerID], name),
		// The retry count would include pushes that no receiver ever saw.
		Attempt: count(headerAttempts) + count("X-CloudTasks-TaskExecutionCount") + 1,
	}
	d.Created, _ = time.Parse(time.RFC3339Nano, headers[headerCreated]) // absent is unknown
	if length, framed := headers[frame.Key]; framed {
		d.Message, d.Err = frame.Unpack(body, length)
	} else {
		d.Message = subscriber.Message{Headers: maps.Clone(headers), Body: body}
		maps.DeleteFunc(d.Headers, func(key, _ string) bool { return strings.HasPrefix(key, ownPrefix) })
	}
	if d.Err != nil {
		d.Raw = body
	}
	// A handler may write to the body that it is given.
	next := task{headers: headers, body: bytes.Clone(body)}
	headers[headerID] = d.ID
	headers[headerAttempts] = strconv.Itoa(d.Attempt)
	d.Receipt = &receipt{push: answer, client: q.client, next: next}
	return d, taskKey(r), nil
}

// taskKey is the same on each push of one task. It is empty if the request names none.
// The message's ID would not do, since the task that replaces a released one shares it.
func taskKey(r *http.Request) string {
	if name := r.Header.Get(headerTaskName); name != "" {
		return r.Header.Get("X-CloudTasks-QueueName") + "/" + name
	}
	return ""
}

type receipt struct {
	push   *push.Receipt
	client *client
	next   task
}

func (r *receipt) Ack(ctx context.Context) error { return r.push.Ack(ctx) }

func (r *receipt) Extend(ctx context.Context) (time.Duration, error) { return r.push.Extend(ctx) }

// Release replaces the task with one that is scheduled for later. Refusing the
// push would leave the time to the queue's backoff, and use up a retry.
func (r *receipt) Release(ctx context.Context, after time.Duration) error {
	if err := r.push.Err(); err != nil {
		return err // the task is coming again already
	}
	r.next.at = time.Now().Add(min(after, maxDelay))
	err := r.client.create(ctx, r.next)
	// The push is answered even if that used up ctx, or it would stay open until its deadline.
	ctx = context.WithoutCancel(ctx)
	if err != nil {
		r.client.config.Logger.WarnContext(ctx, "cannot reschedule a task; its push will be refused instead", "messageId", r.next.headers[headerID], "error", err)
		return r.push.Release(ctx, after)
	}
	return r.Ack(ctx)
}
