// Package envelope reads and writes mqbridge's wire format: a JSON object with
// headers and a body, which SimpleMQ carries in base64.
package envelope

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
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

// Encode returns a message as SimpleMQ content. Text whose escapes take it past
// limit is written as base64 if that is shorter. The caller checks the limit.
func Encode(headers map[string]string, body []byte, limit int) []byte {
	data := marshal(Wrap(headers, body))
	if base64.StdEncoding.EncodedLen(len(data)) > limit {
		if packed := marshal(wrapBinary(headers, body)); len(packed) < len(data) {
			data = packed
		}
	}
	return base64.StdEncoding.AppendEncode(nil, data)
}

func marshal(e Envelope) []byte {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false) // six bytes for each '<' would waste the room
	_ = encoder.Encode(e)        // strings always encode
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n"))
}

// Decode reads SimpleMQ content. Content without an envelope is itself the body.
func Decode(content []byte) (headers map[string]string, body []byte, err error) {
	data, err := base64.StdEncoding.AppendDecode(nil, content)
	if err != nil {
		return nil, nil, fmt.Errorf("the content is not base64: %w", err)
	}
	var e Envelope
	if json.Unmarshal(data, &e) != nil || e.Body == nil {
		return nil, data, nil
	}
	body, _ = e.Bytes() // mqbridge passes a bad base64 body on as it is
	return e.Headers, body, nil
}
