// Package splice cuts and joins compact JSON as text. Values are never decoded
// and encoded again, so numbers keep their digits and members their order.
package splice

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// MaxDepth is how deeply lists and objects may nest.
const MaxDepth = 200

// These let through what encoding/json does: a repeated name, and an escape of half a surrogate pair.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// Marshal encodes a value as encoding/json does, but leaves <, > and & as they are.
func Marshal(v any) ([]byte, error) {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), err
}

// Quote returns a text as a JSON string.
func Quote(s string) []byte {
	quoted, _ := jsontext.AppendQuote(nil, s) // bytes that are not UTF-8 become U+FFFD
	return quoted
}

// Compact checks one JSON value and returns a copy without white space or a
// byte-order mark. It returns nil for text that has nothing else.
func Compact(text []byte) ([]byte, error) {
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))
	if len(text) == 0 {
		return nil, nil
	}
	if !utf8.Valid(text) {
		return nil, errors.New("it is not UTF-8")
	}
	if tooDeep(text) {
		return nil, fmt.Errorf("it passes the max depth of %d", MaxDepth)
	}
	compact, err := jsontext.AppendFormat(make([]byte, 0, len(text)), text, lenient[0], lenient[1], jsontext.PreserveRawStrings(true))
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, fmt.Errorf("%w at byte %d", syntax.Err, syntax.ByteOffset+1)
	}
	return compact, err
}

func decoderOf(text []byte) *jsontext.Decoder {
	// With a bytes.Buffer the decoder reads the text in place.
	return jsontext.NewDecoder(bytes.NewBuffer(text), lenient...)
}

func tooDeep(text []byte) bool {
	if bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) <= MaxDepth {
		return false
	}
	decoder := decoderOf(text)
	for decoder.StackDepth() <= MaxDepth {
		if _, err := decoder.ReadToken(); err != nil {
			return false
		}
	}
	return true
}

// parts yields the values inside a compact list, or the names and values inside an object, as slices of it.
func parts(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		decoder := decoderOf(text)
		if _, err := decoder.ReadToken(); err != nil {
			return
		}
		for {
			value, err := decoder.ReadValue()
			if err != nil { // the closing bracket is no value
				return
			}
			end := int(decoder.InputOffset())
			if !yield(text[end-len(value) : end : end]) {
				return
			}
		}
	}
}

// Elements yields the values of a compact list.
func Elements(list []byte) iter.Seq[[]byte] { return parts(list) }

// members yields the quoted names and the values of a compact object, and nothing for another value.
func members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		if len(object) == 0 || object[0] != '{' {
			return
		}
		var name []byte
		for part := range parts(object) {
			if name == nil {
				name = part
				continue
			}
			if !yield(name, part) {
				return
			}
			name = nil
		}
	}
}

// Text returns the text of a JSON string, and false for any other value.
func Text(value []byte) (string, bool) {
	if len(value) == 0 || value[0] != '"' {
		return "", false
	}
	text, _ := jsontext.AppendUnquote(nil, value) // half a surrogate pair becomes U+FFFD
	return string(text), true
}

// MayHave reports, without parsing, whether a word of letters can be a whole string in the text.
func MayHave(text []byte, word string) bool {
	return bytes.Contains(text, []byte(`"`+word+`"`)) || bytes.Contains(text, []byte(`\u00`))
}

func isNamed(quoted []byte, name string) bool {
	text, _ := Text(quoted)
	return text == name
}

// Member returns the value of an object's member, or nil. The name must match in
// letter case too. Of two members with one name, the last counts.
func Member(object []byte, name string) (value []byte) {
	if !MayHave(object, name) {
		return nil
	}
	for quoted, v := range members(object) {
		if isNamed(quoted, name) {
			value = v
		}
	}
	return value
}

// Cut returns a compact object without a member, and that member's value or nil.
func Cut(object []byte, name string) (rest, value []byte) {
	value = Member(object, name)
	if value == nil {
		return object, nil
	}
	var kept []byte
	for quoted, v := range members(object) {
		if !isNamed(quoted, name) {
			kept = append(append(Extend(kept, quoted), ':'), v...)
		}
	}
	return fmt.Appendf(nil, "{%s}", kept), value
}

// Inside returns a list without its brackets, or an object without its braces.
func Inside(listOrObject []byte) []byte {
	end := len(listOrObject) - 1
	return listOrObject[1:end:end]
}

// Extend appends to the inside of a list or an object, with a comma where one is needed.
func Extend(inside, more []byte) []byte {
	if len(inside) > 0 && len(more) > 0 {
		inside = append(inside, ',')
	}
	return append(inside, more...)
}
