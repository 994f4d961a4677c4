package deadletter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

// outageLimit is how long a resend keeps trying a queue that fails. There is no limit for one that only throttles.
const outageLimit = 30 * time.Second

// Queues are those that letters can be resent to.
type Queues struct {
	requests  []*queueclient.Client
	responses []*queueclient.Client // one at most
}

// NewQueues makes a client for each queue that is not nil.
func NewQueues(client func(role string, q queue.Queue) *queueclient.Client, requests queue.Queue, others []queue.Queue, responses queue.Queue) Queues {
	clients := func(role string, queues ...queue.Queue) (all []*queueclient.Client) {
		for _, q := range queues {
			if q != nil {
				c := client(role, q)
				c.Impatient = true
				all = append(all, c)
			}
		}
		return all
	}
	return Queues{requests: append(clients("request", requests), clients("request", others...)...), responses: clients("response", responses)}
}

// For returns the queue that a letter came from, or nil. With anyPlace, a queue
// of its name on another broker will do if there is no better.
func (q Queues) For(l Letter, anyPlace bool) *queueclient.Client {
	candidates := q.requests
	if l.Reason == Undeliverable {
		candidates = q.responses
	}
	var found *queueclient.Client
	for _, c := range candidates {
		switch {
		case c.Info.Name != l.Queue:
		case c.Info.Place == l.Place:
			return c
		case found == nil && (anyPlace || l.Place == "" || c.Info.Place == ""):
			found = c
		}
	}
	return found
}

// Foreign returns the error for a letter that [Queues.For] has no queue for.
func Foreign(l Letter) error {
	place := ""
	if l.Place != "" {
		place = " at " + l.Place
	}
	return fmt.Errorf("dead letter %s belongs to queue %q%s, which is not configured here", l.ID, l.Queue, place)
}

// Resend sends letters to a queue in the order given, and removes each once the
// queue has it. It reports each: nil, [ErrNotFound] if another has resolved it,
// or why the queue will not take it. After an error, the others are still dead.
func Resend(ctx context.Context, s store.Store, to *queueclient.Client, refs []Ref, report func(error)) error {
	r := resender{store: s, to: to, report: report}
	if batcher, ok := to.Queue.(queue.BatchSender); ok && !to.Pacer.Capped() {
		r.batcher = batcher
	}
	refs = slices.Clone(refs)
	for len(refs) > 0 {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		batch := refs[:r.batchSize(refs)]
		left, err := r.resend(ctx, batch)
		if err != nil {
			return err
		}
		refs = refs[len(batch)-len(left):]
		copy(refs, left)
	}
	return nil
}

type resender struct {
	store   store.Store
	to      *queueclient.Client
	batcher queue.BatchSender // nil if each letter takes a call
	report  func(error)
}

// batchSize returns how many of the first letters can go in one call.
func (r *resender) batchSize(refs []Ref) int {
	size, weight := 0, 0
	for _, ref := range refs[:min(len(refs), batchLetters)] {
		weight += ref.weight
		if r.batcher == nil || ref.reason == Undecodable || weight > batchBytes {
			break
		}
		size++
	}
	return max(size, 1)
}

// resend sends as many of a batch as it can claim in order, and returns those that are left.
func (r *resender) resend(ctx context.Context, batch []Ref) (left []Ref, _ error) {
	records, err := nextFree(ctx, r.store, r.store.Get, batch)
	if err != nil {
		return nil, err
	}
	resolved := map[string]bool{}
	for i, record := range records {
		if record.Version == 0 {
			r.report(ErrNotFound)
			resolved[batch[i].id] = true
		}
	}
	records = slices.DeleteFunc(records, func(record store.Record) bool { return record.Version == 0 })
	if len(records) > 0 {
		var c *claim
		c, err = claimInOrder(ctx, r.store, records)
		if err == nil {
			err = r.deliver(ctx, c, resolved)
		}
		c.release(ctx, c.records)
	}
	return slices.DeleteFunc(slices.Clone(batch), func(ref Ref) bool { return resolved[ref.id] }), err
}

// deliver sends the claimed letters until the queue has answered for each, or the claim is lost.
func (r *resender) deliver(ctx context.Context, c *claim, resolved map[string]bool) error {
	trying, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var storeErr error
	answered := time.Now()
	err := r.to.Persist(trying, "send", func(call context.Context) error {
		storeErr = c.keep(call)
		if storeErr != nil || len(c.records) == 0 {
			return nil
		}
		// A send that was cut off might have arrived, and would then be repeated by the next resend.
		call, cancel := context.WithTimeout(context.WithoutCancel(call), queueclient.Timeout)
		defer cancel()
		var outage error
		outage, storeErr = r.settle(ctx, c, r.send(call, c.records), resolved)
		switch {
		case storeErr != nil:
			return nil
		case errors.Is(outage, queue.ErrThrottled):
			answered = time.Now()
		case outage != nil && time.Since(answered) > outageLimit:
			giveUp()
		}
		return outage
	})
	if err != nil {
		return fmt.Errorf("resend to the %v: %w", r.to, err)
	}
	return storeErr
}

// send makes one call, and returns the result for each record.
func (r *resender) send(ctx context.Context, records []store.Record) []error {
	results := make([]error, len(records))
	var messages []queue.Message
	var positions []int
	for i, record := range records {
		summary, err := decode(record)
		l := summary.Original()
		switch {
		case err != nil:
			results[i] = fmt.Errorf("%w: %w", queue.ErrUndeliverable, err)
		case r.batcher == nil || l.Reason == Undecodable:
			results[i] = r.sendOne(ctx, l)
		default:
			messages = append(messages, l.Message)
			positions = append(positions, i)
		}
	}
	if len(messages) > 0 {
		for i, err := range r.batcher.SendAll(ctx, messages) {
			results[positions[i]] = err
		}
	}
	return results
}

// sendOne sends a letter byte for byte where the queue allows it.
func (r *resender) sendOne(ctx context.Context, l Letter) error {
	sender, takesRaw := r.to.Queue.(queue.RawSender)
	switch {
	case takesRaw && l.Raw != nil:
		return sender.SendRaw(ctx, l.Raw)
	case l.Reason == Undecodable:
		return fmt.Errorf("%w: it was never decoded, and its queue cannot take raw bytes", queue.ErrUndeliverable)
	}
	return r.to.Queue.Send(ctx, l.Message)
}

// settle removes the letters that were sent and gives up those that never will
// be. The claim keeps the others, and outage says why they were not sent.
func (r *resender) settle(ctx context.Context, c *claim, results []error, resolved map[string]bool) (outage, storeErr error) {
	var sent, refused, pending []store.Record
	for i, record := range c.records {
		switch err := results[i]; {
		case err == nil:
			sent = append(sent, record)
			r.report(nil)
		case queueclient.Final(err):
			refused = append(refused, record)
			r.report(fmt.Errorf("dead letter %s: %w", strings.TrimPrefix(record.ID, idPrefix), err))
		default:
			pending = append(pending, record)
			outage = err
			continue
		}
		resolved[record.ID] = true
	}
	c.records = pending
	c.release(ctx, refused)
	return outage, c.remove(ctx, sent)
}
