package expr

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"
)

// A Subject is what an expression is evaluated on.
type Subject struct {
	isMessage bool
	headers   map[string]string
	body      []byte
}

// Message returns the subject {"headers": {…}, "body": …}. A body that is not JSON is a string.
func Message(headers map[string]string, body []byte) Subject {
	return Subject{isMessage: true, headers: headers, body: body}
}

// Document returns a JSON text, such as a run's message, as the subject.
func Document(text []byte) Subject { return Subject{body: text} }

func (s Subject) decode(reads *selection) any {
	if !s.isMessage {
		return decodeBody(s.body, reads)
	}
	message := make(map[string]any, 2)
	if wanted := reads.field("headers"); wanted != nil {
		headers := map[string]any{}
		for name, value := range s.headers {
			if wanted.field(name) != nil {
				headers[name] = value
			}
		}
		message["headers"] = headers
	}
	if wanted := reads.field("body"); wanted != nil {
		message["body"] = decodeBody(s.body, wanted)
	}
	return message
}

func decodeBody(body []byte, reads *selection) any {
	text := bytes.TrimPrefix(body, []byte("\ufeff"))
	if !json.Valid(text) {
		return string(body)
	}
	return decodeJSON(string(text), reads)
}

// decodeJSON decodes valid JSON, without the members that are not read.
func decodeJSON(text string, reads *selection) (value any) {
	parsed := gjson.Parse(text)
	if reads.whole || !parsed.IsObject() {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		_ = decoder.Decode(&value) // it is valid
		return value
	}
	object := map[string]any{}
	for key, member := range parsed.ForEach {
		if wanted := reads.field(key.Str); wanted != nil {
			object[key.Str] = decodeJSON(member.Raw, wanted)
		}
	}
	return object
}
