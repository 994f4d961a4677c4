package pubsub

import "time"

// Hurry shortens the waits that tests sit through.
func (q *Queue) Hurry(lease, pushWait time.Duration) *Queue {
	q.puller.lease = lease
	q.puller.renewal = lease
	q.puller.longestDeadline = lease
	if q.bridge != nil {
		q.bridge.Wait = pushWait
	}
	return q
}
