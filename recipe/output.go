package recipe

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/text"
)

const (
	triggerType    = "trigger"
	sequenceKey    = "sequence."
	subSequenceKey = "sub-sequence."
	pageSize       = 500
)

// output is what a step has returned so far.
type output struct {
	data   []byte // entries
	fanout *fanout
	pages  [][]byte // the fan-out's messages, a line each
	err    error
}

func (o *output) fail(err error) {
	if o.err == nil {
		o.err = subscriber.Reject(err)
	}
}

func (o *output) add(printed []byte) {
	value, err := compact(printed)
	switch {
	case err != nil:
		o.fail(fmt.Errorf("the step's output is not JSON: %w; it was %q", err, text.Shorten(string(printed[:min(len(printed), 4096)]), 200)))
	case value == nil || string(value) == "null":
	case len(value) > MaxMessage && !mayTrigger(value):
		o.fail(checkSize(len(value)))
	case value[0] != '[':
		o.addEntry(value)
	case !mayTrigger(value):
		o.data = extend(o.data, inside(value))
	default:
		for _, entry := range elements(value) {
			o.addEntry(entry)
		}
	}
}

// admit keeps a step's output out of memory if it can only be too large, and
// otherwise lets in one large fan-out at a time, until the worker has frozen it.
func (w *worker) admit(printed io.Reader) error {
	const roomy = 4 * MaxMessage // for white space
	buf, size, triggers := make([]byte, 1<<20), 0, false
	for err := error(nil); err == nil && (size <= roomy || !triggers); {
		var n int
		copy(buf, buf[len(buf)-len(triggerType):]) // the word may straddle two reads
		n, err = io.ReadFull(printed, buf[len(triggerType):])
		size, triggers = size+n, triggers || bytes.Contains(buf[:len(triggerType)+n], []byte(triggerType))
	}
	if size <= roomy || w.hasLarge {
		return nil
	}
	if !triggers {
		return subscriber.Reject(checkSize(size))
	}
	select {
	case w.large <- struct{}{}:
		w.hasLarge = true
		return nil
	case <-w.ctx.Done():
		return context.Cause(w.ctx)
	}
}

func (w *worker) dropLarge() {
	if w.hasLarge {
		w.hasLarge = false
		w.large.Unlock()
	}
}

func mayTrigger(value []byte) bool { return bytes.Contains(value, []byte(`:"`+triggerType+`"`)) }

func (o *output) addEntry(entry []byte) {
	var trigger struct {
		Type, Key string
		Messages  json.RawMessage
		Collect   bool
	}
	var err error
	if mayTrigger(entry) {
		err = json.Unmarshal(entry, &trigger)
	}
	switch {
	case trigger.Type != triggerType:
		o.data = extend(o.data, entry)
	case err != nil:
		o.fail(fmt.Errorf("the trigger result is malformed: %w", err))
	case o.fanout != nil:
		o.fail(errors.New("the step returned more than one trigger result; give each its own step"))
	default:
		o.fanout = &fanout{Key: trigger.Key, Collect: trigger.Collect}
		if err := o.paginate(trigger.Messages); err != nil {
			o.fail(fmt.Errorf("trigger %q: %w", trigger.Key, err))
		}
	}
}

func (o *output) paginate(list json.RawMessage) error {
	if string(list) == "null" {
		return nil
	}
	if len(list) == 0 || list[0] != '[' {
		return errors.New(`"messages" must be a list`)
	}
	decoder := json.NewDecoder(bytes.NewReader(list))
	_, _ = decoder.Token() // the list is valid
	var message json.RawMessage
	for onPage := 0; decoder.More(); onPage++ {
		if o.fanout.Total == MaxChildren {
			return fmt.Errorf("the fan-out is %w: the limit is %d messages", subscriber.ErrTooLarge, MaxChildren)
		}
		_ = decoder.Decode(&message)
		if _, _, err := splitMessage(message); err != nil {
			return fmt.Errorf("messages[%d]: %w", o.fanout.Total, err)
		}
		if n := len(o.pages); n == 0 || onPage == pageSize || len(o.pages[n-1])+len(message) > MaxMessage {
			o.pages, onPage = append(o.pages, nil), 0
		}
		page := &o.pages[len(o.pages)-1]
		*page = append(append(*page, message...), '\n')
		o.fanout.Total++
	}
	return nil
}

// target returns the name of the recipe that a trigger key starts, or "".
func (f *fanout) target() string {
	for _, prefix := range [...]string{sequenceKey, subSequenceKey} {
		if name, ok := strings.CutPrefix(f.Key, prefix); ok {
			return name
		}
	}
	if strings.HasPrefix(f.Key, triggerPrefix) {
		return f.Key
	}
	return ""
}

func (f *fanout) waits() bool { return strings.HasPrefix(f.Key, subSequenceKey) }
