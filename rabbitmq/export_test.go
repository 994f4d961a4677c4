package rabbitmq

import "time"

// StaleAfter shortens the time after which a prefetched message is stale. Prefetch sets it back.
func (q *Queue) StaleAfter(d time.Duration) {
	q.prefetch.mu.Lock()
	defer q.prefetch.mu.Unlock()
	q.prefetch.staleAfter = d
}

// RenewEvery shortens the time between the renewals of wait queues.
func (q *Queue) RenewEvery(d time.Duration) *Queue {
	q.renewEvery = d
	return q
}
