// Package cloudtasks is a queue on Google Cloud Tasks, and an alarm that wakes
// workers which scale to zero.
package cloudtasks

import (
	"context"
	"net/http"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp/internal/frame"
	"github.com/subscriber/subscriber/gcp/internal/push"
)

// A Queue is a [subscriber.Queue] on a Cloud Tasks queue that already exists.
// To receive, serve it at Config.URL.
type Queue struct {
	client *client
	bridge *push.Bridge
}

// New returns a queue. It makes no connection and looks for no credentials.
func New(c Config) *Queue {
	q := &Queue{client: newClient(c)}
	q.bridge = push.NewBridge(q.client.gate, dispatchDeadline, q.decode)
	return q
}

// Info describes the queue.
func (q *Queue) Info() subscriber.QueueInfo {
	return subscriber.QueueInfo{System: "gcp_cloud_tasks", Name: q.client.config.Queue, MaxSize: maxTask, Delays: true, CountsReturns: true, Unordered: true}
}

// Check asks Cloud Tasks whether the queue exists.
func (q *Queue) Check(ctx context.Context) error { return q.client.exists(ctx) }

// Send creates a task.
func (q *Queue) Send(ctx context.Context, m subscriber.Message) error {
	body, length, err := frame.Pack(m)
	if err != nil {
		return err
	}
	return q.client.create(ctx, task{body: body, headers: map[string]string{
		"content-type": "application/octet-stream",
		frame.Key:      length,
		headerCreated:  time.Now().UTC().Format(time.RFC3339Nano),
	}})
}

// Receive waits for pushes to [Queue.ServeHTTP].
func (q *Queue) Receive(ctx context.Context, limit int) ([]*subscriber.Delivery, error) {
	return q.bridge.Receive(ctx, limit)
}

// ServeHTTP takes a push, and answers when its message is settled. Close the
// queue before shutting the server down, which waits for open pushes.
func (q *Queue) ServeHTTP(w http.ResponseWriter, r *http.Request) { q.bridge.ServeHTTP(w, r) }

// Close refuses open pushes and closes the connection.
func (q *Queue) Close() error {
	q.bridge.Close()
	return q.client.api.Close()
}
