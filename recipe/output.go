package recipe

import (
	"errors"
	"fmt"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/splice"
	"github.com/subscriber/subscriber/internal/text"
)

// output is what a step has returned so far.
type output struct {
	data   []byte // the inside of a list
	result int    // how many of its last bytes are a typed result
	err    error

	fanout *flow.Fanout
	pages  [][]byte // the fan-out's messages, a line each
	onPage int
	passOn bool // the trigger names no messages, and so means the run's own
}

func (o *output) fail(err error) {
	if o.err == nil {
		o.err = subscriber.Reject(err)
	}
}

func (o *output) encode(v any) []byte {
	encoded, err := splice.Marshal(v)
	if err != nil {
		o.fail(fmt.Errorf("cannot encode the step's output: %w", err))
		return nil
	}
	return o.compact(encoded)
}

func (o *output) compact(printed []byte) []byte {
	value, err := splice.Compact(printed)
	if err != nil {
		start := text.Shorten(string(printed[:min(len(printed), 4096)]), 200)
		o.fail(fmt.Errorf("the step's output is not JSON: %w; it was %q; if that is no result, set output: 'log'", err, start))
	}
	return value
}

// addResult adds the result of a [Do], which is never a trigger.
func (o *output) addResult(v any) {
	value := o.encode(v)
	o.data = splice.Extend(o.data, value)
	o.result = len(value)
}

func (o *output) addValue(v any) { o.add(o.encode(v)) }

func (o *output) addPrinted(printed []byte) { o.add(o.compact(printed)) }

func (o *output) add(value []byte) {
	switch {
	case value == nil || string(value) == "null":
	case value[0] != '[':
		o.addEntry(value)
	case !splice.MayHave(value, triggerType):
		o.addData(splice.Inside(value))
	default:
		for entry := range splice.Elements(value) {
			o.addEntry(entry)
		}
	}
}

func (o *output) addData(entries []byte) {
	if o.data == nil {
		o.data = entries[:len(entries):len(entries)]
	} else {
		o.data = splice.Extend(o.data, entries)
	}
}

func isTrigger(entry []byte) bool {
	if !splice.MayHave(entry, triggerType) {
		return false
	}
	entryType, _ := splice.Text(splice.Member(entry, "type"))
	return entryType == triggerType
}

func (o *output) addEntry(entry []byte) {
	if !isTrigger(entry) {
		o.addData(entry)
		return
	}
	if o.fanout != nil {
		o.fail(errors.New("the step returned more than one trigger result; give each its own step"))
		return
	}
	quotedKey := splice.Member(entry, "key")
	key, isText := splice.Text(quotedKey)
	collect := string(splice.Member(entry, "collect"))
	o.fanout = &flow.Fanout{Key: key, Collect: collect == "true"}
	switch {
	case quotedKey != nil && !isText:
		o.fail(errors.New(`the trigger result is malformed: "key" must be a string`))
	case collect != "" && collect != "true" && collect != "false" && collect != "null":
		o.fail(errors.New(`the trigger result is malformed: "collect" must be true or false`))
	}
	if err := o.addMessages(splice.Member(entry, "messages")); err != nil {
		o.fail(fmt.Errorf("trigger %q: %w", key, err))
	}
}

func (o *output) addMessages(list []byte) error {
	switch {
	case list == nil:
		o.passOn = true
	case list[0] == '[':
		for message := range splice.Elements(list) {
			if err := o.addMessage(message); err != nil {
				return err
			}
		}
	case string(list) != "null":
		return errors.New(`"messages" must be a list`)
	}
	return nil
}

func (o *output) addMessage(message []byte) error {
	if o.fanout.Total == MaxChildren {
		return fmt.Errorf("the fan-out is %w: the limit is %d messages", subscriber.ErrTooLarge, MaxChildren)
	}
	if _, _, err := splitMessage(message); err != nil {
		return fmt.Errorf("messages[%d]: %w", o.fanout.Total, err)
	}
	if n := len(o.pages); n == 0 || o.onPage == flow.PageSize || len(o.pages[n-1])+len(message) > MaxMessage {
		o.pages = append(o.pages, nil)
		o.onPage = 0
	}
	page := &o.pages[len(o.pages)-1]
	*page = append(append(*page, message...), '\n')
	o.onPage++
	o.fanout.Total++
	return nil
}

// splitMessage returns a compact message's input, and the entries of its data.
func splitMessage(message []byte) (input, data []byte, err error) {
	if err := flow.CheckSize(len(message)); err != nil {
		return nil, nil, err
	}
	if message[0] != '{' {
		return nil, nil, errors.New("it is not a JSON object")
	}
	switch input, list := splice.Cut(message, "data"); {
	case list == nil || string(list) == "null":
		return input, nil, nil
	case list[0] != '[':
		return nil, nil, errors.New(`its "data" is not a list, and steps append their results there`)
	default:
		return input, splice.Inside(list), nil
	}
}
