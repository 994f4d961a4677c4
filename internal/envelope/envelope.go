// Package envelope reads and writes mqbridge's wire format: a JSON object with
// headers and a body, which SimpleMQ carries in base64.
package envelope

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"
)

// Envelope is a message as JSON. It can be embedded in larger objects.
type Envelope struct {
	Headers  map[string]string `json:"headers,omitempty"`
	Body     *string           `json:"body"`
	Encoding string            `json:"body_encoding,omitempty"`
}

const binary = "base64"

// Wrap returns the envelope of a message.
func Wrap(headers map[string]string, body []byte) Envelope {
	if utf8.Valid(body) {
		return Envelope{Headers: headers, Body: new(string(body))}
	}
	return wrapBinary(headers, body)
}

func wrapBinary(headers map[string]string, body []byte) Envelope {
	return Envelope{headers, new(base64.StdEncoding.EncodeToString(body)), binary}
}

// Bytes returns the body. One that claims to be base64 and is not comes as it
// is, with the error.
func (e Envelope) Bytes() ([]byte, error) {
	if e.Body == nil {
		return nil, nil
	}
	if e.Encoding != binary {
		return []byte(*e.Body), nil
	}
	body, err := base64.StdEncoding.DecodeString(*e.Body)
	if err != nil {
		return []byte(*e.Body), fmt.Errorf("the body is not base64: %w", err)
	}
	return body, nil
}

// content is what Encode writes. mqbridge ignores the key for binary headers, which is only there when it is needed.
type content struct {
	Envelope
	BinaryHeaders BinaryHeaders `json:"binary_headers,omitempty"`
}

// Encode returns a message as SimpleMQ content. Text whose escapes take it past
// limit is written as base64 if that is shorter. The caller checks the limit.
func Encode(headers map[string]string, body []byte, limit int) []byte {
	textHeaders, binaryHeaders := SplitHeaders(headers)
	data := marshal(content{Wrap(textHeaders, body), binaryHeaders})
	if base64.StdEncoding.EncodedLen(len(data)) > limit {
		if packed := marshal(content{wrapBinary(textHeaders, body), binaryHeaders}); len(packed) < len(data) {
			data = packed
		}
	}
	return base64.StdEncoding.AppendEncode(nil, data)
}

func marshal(c content) []byte {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false) // six bytes for each '<' would waste the room
	_ = encoder.Encode(c)        // strings always encode
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n"))
}

// Decode reads SimpleMQ content. Content without an envelope is itself the body.
func Decode(encoded []byte) (headers map[string]string, body []byte, err error) {
	data, err := base64.StdEncoding.AppendDecode(nil, encoded)
	if err != nil {
		return nil, nil, fmt.Errorf("the content is not base64: %w", err)
	}
	c, ok := parse(data)
	if !ok {
		return nil, data, nil
	}
	body, _ = c.Bytes() // mqbridge passes a bad base64 body on as it is
	return c.BinaryHeaders.AddTo(c.Headers), body, nil
}

// parse takes an object for an envelope only if it has a body and no key but the envelope's, each
// once and in its letter case. Another producer's {"to": …, "body": …} would lose its other fields.
func parse(data []byte) (c content, ok bool) {
	if !utf8.Valid(data) {
		return c, false
	}
	unread := map[string]any{"headers": &c.Headers, "body": &c.Body, "body_encoding": &c.Encoding, "binary_headers": &c.BinaryHeaders}
	decoder := json.NewDecoder(bytes.NewReader(data))
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return c, false
	}
	for decoder.More() {
		token, _ := decoder.Token()
		key, _ := token.(string)
		if unread[key] == nil || decoder.Decode(unread[key]) != nil {
			return c, false
		}
		delete(unread, key)
	}
	closing, _ := decoder.Token()
	_, err := decoder.Token()
	return c, closing == json.Delim('}') && errors.Is(err, io.EOF) && c.Body != nil
}
