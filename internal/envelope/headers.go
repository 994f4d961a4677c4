package envelope

import (
	"maps"
	"unicode/utf8"
)

// BinaryHeaders are the headers that JSON's strings would garble, since they
// are not UTF-8. Each is a name and a value, which JSON writes in base64.
type BinaryHeaders [][2][]byte

// SplitHeaders parts the headers that are text from those that are not.
func SplitHeaders(headers map[string]string) (text map[string]string, binary BinaryHeaders) {
	for name, value := range headers {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			binary = append(binary, [2][]byte{[]byte(name), []byte(value)})
		}
	}
	if binary == nil {
		return headers, nil
	}
	text = maps.Clone(headers)
	for _, pair := range binary {
		delete(text, string(pair[0]))
	}
	return text, binary
}

// AddTo undoes [SplitHeaders]. It may change text.
func (b BinaryHeaders) AddTo(text map[string]string) map[string]string {
	if text == nil && len(b) > 0 {
		text = map[string]string{}
	}
	for _, pair := range b {
		text[string(pair[0])] = string(pair[1])
	}
	return text
}
