package subscriber

import (
	"context"

	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/storequeue"
)

// This file deletes the finished messages of a queue in a store in batches, so
// that no goroutine has to wait for each.

// canAckInBatch reports whether the delete is all that is left of a job, and need not be a call of its own.
func (j *job) canAckInBatch(v verdict) bool {
	answers := v.respond || v.dead != "" || j.answered != nil
	counted := j.count != nil && j.count.Stored()
	return j.origin.inStore && !j.origin.client.Pacer.Capped() && !v.again && !answers && !counted
}

// ackInBatch puts a job in its origin's next batch.
func (d *dispatcher) ackInBatch(j *job) {
	o := j.origin
	j.beginAck()
	o.toAck = append(o.toAck, j)
	if !o.acking {
		o.acking = true
		go d.ackBatches(o)
	}
}

// ackBatches sends one batch at a time, of the jobs that finished during the one before.
func (d *dispatcher) ackBatches(o *origin) {
	for more := true; more; {
		d.mu.Lock()
		batch := o.toAck
		o.toAck = nil
		d.mu.Unlock()

		acked := d.ackBatch(o, batch)
		d.event(func() {
			for _, j := range acked {
				d.settled(j)
				d.leave(j)
			}
			more = len(o.toAck) > 0
			o.acking = more
		})
	}
}

// ackBatch tries once, and returns the jobs whose messages are gone.
// Each of the others goes on alone, so that it holds up no later batch.
func (d *dispatcher) ackBatch(o *origin, batch []*job) (acked []*job) {
	receipts := make([]*storequeue.Receipt, len(batch))
	for i, j := range batch {
		receipts[i] = j.delivery.Receipt.(*storequeue.Receipt)
	}
	var results []error
	_ = o.client.Try(d.stages.Settling, "ack", func(ctx context.Context) error {
		results = storequeue.TryAcks(ctx, receipts)
		for _, err := range results {
			if !queueclient.Final(err) {
				return err
			}
		}
		return nil
	})
	acked = batch[:0]
	for i, j := range batch {
		if results[i] != nil {
			go d.ackAlone(j)
			continue
		}
		j.stopRenewing()
		acked = append(acked, j)
	}
	return acked
}

func (d *dispatcher) ackAlone(j *job) {
	_ = j.ack(d.stages.Settling) // it logs a failure
	d.event(func() {
		d.settled(j)
		d.leave(j)
	})
}
