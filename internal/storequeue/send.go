package storequeue

import (
	"context"
	"fmt"

	"github.com/google/uuid"

	"github.com/subscriber/subscriber/internal/header"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

// maxBody bounds a message's body, and also its headers together.
const maxBody = 16 << 20

// Send implements [queue.Queue].
func (q *Queue) Send(ctx context.Context, m queue.Message) error {
	return q.SendWith(ctx, m, queue.SendOptions{})
}

// SendWith implements [queue.OptionSender].
func (q *Queue) SendWith(ctx context.Context, m queue.Message, o queue.SendOptions) error {
	var records store.Records = q.store
	if o.Tx != nil {
		records = o.Tx
	}
	if err := checkSize(m); err != nil {
		return err
	}
	if o.Delay > store.MaxDelay {
		return fmt.Errorf("the delay is %w: the limit is 50 years", queue.ErrTooLarge)
	}
	delay := max(o.Delay, 0)
	if delay > 0 {
		defer q.bell.Ring() // the receiver may be sleeping for longer than this
	}
	if o.ID != "" {
		record := store.Record{Kind: kindUnique, Queue: q.name, Data: pack(m.Headers, m.Body)}
		return q.createOnce(ctx, records, store.Write{Record: record, After: delay}, o.ID)
	}
	w := q.place(Encode(m.Headers, m.Body))
	w.After = delay
	return records.Write(ctx, w)[0]
}

// SendAll implements [queue.BatchSender].
func (q *Queue) SendAll(ctx context.Context, messages []queue.Message) []error {
	results := make([]error, len(messages))
	writes := make([]store.Write, 0, len(messages))
	var positions []int
	for i, m := range messages {
		results[i] = checkSize(m)
		if results[i] == nil {
			writes = append(writes, q.place(Encode(m.Headers, m.Body)))
			positions = append(positions, i)
		}
	}
	for i, err := range q.store.Write(ctx, writes...) {
		results[positions[i]] = err
	}
	return results
}

// SendRaw implements [queue.RawSender].
func (q *Queue) SendRaw(ctx context.Context, content []byte) error {
	_, err := q.Put(ctx, content)
	return err
}

// Put adds SimpleMQ content as it is, and returns the message's ID.
func (q *Queue) Put(ctx context.Context, content []byte) (string, error) {
	w := q.place(encodeContent(content))
	return w.ID, q.store.Write(ctx, w)[0]
}

// place gives a new message its ID and its queue.
func (q *Queue) place(w store.Write) store.Write {
	w.ID = uuid.Must(uuid.NewV7()).String()
	w.Queue = q.name
	return w
}

func checkSize(m queue.Message) error {
	if max(header.Size(m.Headers), len(m.Body)) > maxBody {
		return fmt.Errorf("the message is %w: the limit is %d bytes", queue.ErrTooLarge, maxBody)
	}
	return nil
}
