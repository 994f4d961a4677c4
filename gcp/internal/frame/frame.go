// Package frame carries headers in front of a body, where the broker has no
// room for them. They are form-encoded, which keeps any bytes as they are.
package frame

import (
	"fmt"
	"net/url"
	"strconv"

	"github.com/subscriber/subscriber"
)

// Key names the attribute or HTTP header that gives the length of the packed headers.
const Key = "x-subscriber-header-bytes"

// maxHeaders is as many as url.ParseQuery reads back.
const maxHeaders = 10_000

// Pack returns the headers followed by the body, and the value for [Key].
func Pack(m subscriber.Message) (data []byte, length string, err error) {
	if len(m.Headers) > maxHeaders {
		return nil, "", fmt.Errorf("%w: %d headers, over the limit of %d", subscriber.ErrTooLarge, len(m.Headers), maxHeaders)
	}
	form := make(url.Values, len(m.Headers))
	for key, value := range m.Headers {
		form.Set(key, value)
	}
	packed := form.Encode()
	return append([]byte(packed), m.Body...), strconv.Itoa(len(packed)), nil
}

// Unpack reverses [Pack]. The message's Headers are never nil.
func Unpack(data []byte, length string) (subscriber.Message, error) {
	n, err := strconv.Atoi(length)
	if err != nil || n < 0 || n > len(data) {
		return subscriber.Message{}, fmt.Errorf("%s is %.40q, not a length within the %d bytes of data", Key, length, len(data))
	}
	form, err := url.ParseQuery(string(data[:n]))
	if err != nil {
		return subscriber.Message{}, fmt.Errorf("the headers in front of the body: %w", err)
	}
	headers := make(map[string]string, len(form))
	for key := range form {
		headers[key] = form.Get(key)
	}
	return subscriber.Message{Headers: headers, Body: data[n:]}, nil
}
