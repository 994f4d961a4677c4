package simplemq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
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

type bearer string

func (b bearer) ApiKeyAuth(context.Context, message.OperationName) (message.ApiKeyAuth, error) { //nolint:revive // the generated client's name
	return message.ApiKeyAuth{Token: string(b)}, nil
}

// strict makes every status but 200 an error. The generated client would return
// those it knows as values, and fail to parse a gateway's pages.
type strict struct{ client *http.Client }

func (s strict) Do(req *http.Request) (*http.Response, error) {
	res, err := s.client.Do(req)
	if err != nil {
		return nil, err
	}
	res.Body = http.MaxBytesReader(nil, res.Body, maxAnswer)
	if res.StatusCode == http.StatusOK {
		return res, nil
	}
	defer res.Body.Close()
	var answer struct{ Message string }
	body, _ := io.ReadAll(io.LimitReader(res.Body, 4096)) // the status says enough
	_ = json.Unmarshal(body, &answer)
	return nil, &statusError{res.StatusCode, answer.Message}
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

// meaning marks err with what some statuses mean for one operation.
func meaning(err, means error, codes ...int) error {
	status, ok := errors.AsType[*statusError](err)
	switch {
	case !ok:
		return err
	case slices.Contains(codes, status.code):
		return fmt.Errorf("%w: %w", means, status)
	}
	return status
}
