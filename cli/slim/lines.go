package slim

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sync/semaphore"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/store"
)

type numberedLine struct {
	number int
	text   []byte
}

// A lineReader reads ahead, within a bound, while a batch is being sent.
type lineReader struct {
	lines  chan numberedLine
	budget *semaphore.Weighted
	err    error // set before lines is closed
}

func (r *lineReader) read(ctx context.Context, source io.Reader) {
	defer close(r.lines)
	scanner := bufio.NewScanner(transform.NewReader(source, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(nil, maxInput)
	number := 1
	for ; scanner.Scan(); number++ {
		line := scanner.Bytes()
		if len(line) == 0 {
			continue
		}
		r.err = r.budget.Acquire(ctx, int64(len(line)))
		if r.err != nil {
			return
		}
		select {
		case r.lines <- numberedLine{number, bytes.Clone(line)}:
		case <-ctx.Done():
		}
	}
	r.err = cmp.Or(ctx.Err(), scanner.Err())
	if errors.Is(r.err, bufio.ErrTooLong) {
		r.err = fmt.Errorf("line %d is %w, so it and the rest were not sent", number, subscriber.ErrTooLarge)
	}
}

// next waits for a line, and returns it with those that are ready. It returns nil at the end.
func (r *lineReader) next() (batch []numberedLine) {
	for line := range r.lines {
		r.budget.Release(int64(len(line.text)))
		batch = append(batch, line)
		if len(r.lines) == 0 || len(batch) == cap(r.lines) || len(batch)*len(line.text) > maxInput {
			break
		}
	}
	return batch
}

func (in *invocation) sendLines(ctx context.Context, client *subscriber.Client, headers map[string]string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &lineReader{lines: make(chan numberedLine, store.MaxBatch), budget: semaphore.NewWeighted(maxInput)}
	if len(in.args) == 0 || in.args[0] == "-" {
		go r.read(ctx, in.stdin(ctx))
	} else {
		go r.read(ctx, strings.NewReader(in.args[0]))
	}

	var sent, refused int
	progress := in.newProgress()
	defer progress.clear()
	for batch := r.next(); batch != nil; batch = r.next() {
		messages := make([]subscriber.Message, len(batch))
		for i, line := range batch {
			messages[i] = subscriber.Message{Headers: headers, Body: line.text}
		}
		var outage error
		var unsent []int
		for i, err := range client.SendAll(ctx, messages, in.sendOptions()...) {
			switch {
			case err == nil:
				sent++
			case errors.Is(err, subscriber.ErrTooLarge) || errors.Is(err, subscriber.ErrUndeliverable):
				refused++
				progress.clear()
				in.notef("line %d: %v", batch[i].number, err)
			default:
				outage = cmp.Or(outage, err)
				unsent = append(unsent, batch[i].number)
			}
		}
		if outage != nil {
			return fmt.Errorf("%w\nsent %d messages; not confirmed: lines %s, and any after %d", outage, sent, ranges(unsent), batch[len(batch)-1].number)
		}
		progress.show("sent %d messages", sent)
	}
	progress.clear()
	in.notef("sent %d messages", sent)
	if refused > 0 {
		return errors.Join(r.err, fmt.Errorf("the queue refused %d of the lines", refused))
	}
	return r.err
}

// ranges writes rising numbers as "1-3, 7".
func ranges(numbers []int) string {
	var parts []string
	for start, i := 0, 0; i < len(numbers); i++ {
		if i+1 < len(numbers) && numbers[i+1] == numbers[i]+1 {
			continue
		}
		part := fmt.Sprint(numbers[start])
		if i > start {
			part += fmt.Sprint("-", numbers[i])
		}
		parts = append(parts, part)
		start = i + 1
	}
	return strings.Join(parts, ", ")
}
