package simplemq

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/sacloud/simplemq-api-go/apis/v1/message"

	"github.com/subscriber/subscriber"
)

// maxAnswer leaves room for a receive that returns many full messages.
const maxAnswer = 64 << 20

func newHTTPClient() *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			MaxIdleConnsPerHost: 1024,
			IdleConnTimeout:     90 * time.Second,
			TLSHandshakeTimeout: 10 * time.Second,
			// Without pings, every call would time out on one dead HTTP/2 connection.
			HTTP2: &http.HTTP2Config{SendPingTimeout: 5 * time.Second, PingTimeout: 5 * time.Second},
		},
		// Following a redirect would turn a send into a receive.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// call makes one API call. It uses the SDK's codecs but not its client, which
// matches each content against a regular expression at 7 ms a full message,
// returns refusals as values, and cannot read a gateway's error page.
func (q *Queue) call(ctx context.Context, method string, id message.MessageId, body []byte, answer json.Unmarshaler) error {
	if q.err != nil {
		return q.err
	}
	address := q.url + "/v1/queues/" + q.name + "/messages"
	if id != "" {
		address += "/" + url.PathEscape(string(id))
	}
	req, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return fmt.Errorf("%w: %w", subscriber.ErrRefused, err)
	}
	req.Header.Set("Authorization", "Bearer "+q.apiKey)
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	res, err := q.http.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	data, err := io.ReadAll(io.LimitReader(res.Body, maxAnswer))
	if res.StatusCode != http.StatusOK {
		var refusal message.Error
		_ = refusal.UnmarshalJSON(data) // the status says enough
		return &statusError{res.StatusCode, refusal.Message.Value}
	}
	if err == nil {
		err = answer.UnmarshalJSON(data)
	}
	if err != nil {
		return fmt.Errorf("read SimpleMQ's answer: %w", err)
	}
	return nil
}

type statusError struct {
	code    int
	message string
}

func (e *statusError) Error() string {
	if e.Is(subscriber.ErrRefused) {
		return fmt.Sprintf("SimpleMQ refused the api_key (%d)", e.code)
	}
	return fmt.Sprintf("SimpleMQ answered %d %s %.200q", e.code, http.StatusText(e.code), e.message)
}

func (e *statusError) Is(target error) bool {
	switch e.code {
	case http.StatusUnauthorized, http.StatusForbidden:
		return target == subscriber.ErrRefused
	case http.StatusTooManyRequests:
		return target == subscriber.ErrThrottled
	case http.StatusRequestEntityTooLarge:
		return target == subscriber.ErrTooLarge
	}
	return false
}

// markStatus adds means to the chain of err, if err is an answer with one of these HTTP statuses.
func markStatus(err, means error, codes ...int) error {
	if status, ok := errors.AsType[*statusError](err); ok && slices.Contains(codes, status.code) {
		return fmt.Errorf("%w: %w", means, status)
	}
	return err
}
