package rabbitmq

import "time"

// StaleAfter shortens the time after which a prefetched message is stale.
func (q *Queue) StaleAfter(d time.Duration) *Queue {
	q.timing.staleAfter = d
	return q
}

// RenewEvery shortens the time between the renewals of wait queues.
func (q *Queue) RenewEvery(d time.Duration) *Queue {
	q.timing.renewEvery = d
	return q
}
