package recipe

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/subscriber/subscriber"
)

// Messages are handled as compact JSON text and never as values, so numbers
// keep their digits and a checkpoint costs only a copy.

func marshal(v any) ([]byte, error) {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSuffix(buf.Bytes(), newline), err
}

// compact returns nil for text that is only white space.
func compact(data []byte) ([]byte, error) {
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF"))); len(data) == 0 {
		return nil, nil
	}
	if !utf8.Valid(data) {
		return nil, errors.New("it is not UTF-8")
	}
	var buf bytes.Buffer
	if err := json.Compact(&buf, data); err != nil {
		return nil, err
	}
	if tooDeep(buf.Bytes()) {
		return nil, fmt.Errorf("it passes the max depth of %d", maxDepth)
	}
	return buf.Bytes(), nil
}

func tooDeep(valid []byte) bool {
	if bytes.Count(valid, []byte("["))+bytes.Count(valid, []byte("{")) <= maxDepth {
		return false
	}
	depth, quoted := 0, false
	for i := 0; i < len(valid) && depth <= maxDepth; i++ {
		switch c := valid[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		}
	}
	return depth > maxDepth
}

// elements splits a list that is known to be valid.
func elements(list []byte) (all []json.RawMessage) {
	_ = json.Unmarshal(list, &all)
	return all
}

// typeOf returns the "type" of an object, or "".
func typeOf(entry []byte) string {
	var typed struct{ Type string }
	_ = json.Unmarshal(entry, &typed) // any other value has no type
	return typed.Type
}

// extend adds entries to a list without its brackets, or members to an object without its braces.
func extend(list, more []byte) []byte {
	if len(list) > 0 && len(more) > 0 {
		list = append(list, ',')
	}
	return append(list, more...)
}

func inside(listOrObject []byte) []byte { return listOrObject[1 : len(listOrObject)-1] }

// cutMember returns a compact object without a key, and that key's value or nil.
func cutMember(object []byte, key string) (rest []byte, value json.RawMessage) {
	if !bytes.Contains(object, []byte(`"`+key+`":`)) {
		return object, nil
	}
	var members []byte
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, _ = decoder.Token() // the object is valid
	for decoder.More() {
		var v json.RawMessage
		from := decoder.InputOffset()
		name, _ := decoder.Token()
		if _ = decoder.Decode(&v); name == key {
			value = v
		} else {
			members = extend(members, bytes.TrimPrefix(object[from:decoder.InputOffset()], []byte(",")))
		}
	}
	return fmt.Appendf(nil, "{%s}", members), value
}

// splitMessage returns a compact message's input, and the entries of its data.
func splitMessage(message []byte) (input, data []byte, err error) {
	if err := checkSize(len(message)); err != nil {
		return nil, nil, err
	}
	if message[0] != '{' {
		return nil, nil, errors.New("it is not a JSON object")
	}
	switch input, list := cutMember(message, "data"); {
	case list == nil || string(list) == "null":
		return input, nil, nil
	case list[0] != '[':
		return nil, nil, errors.New(`its "data" is not a list, and steps append their results there`)
	default:
		return input, inside(list), nil
	}
}

func checkSize(size int) error {
	if size > MaxMessage {
		return fmt.Errorf("the message is %w: %d bytes, and the limit is %d", subscriber.ErrTooLarge, size, MaxMessage)
	}
	return nil
}
