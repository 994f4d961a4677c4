// Package httpcall posts a message to a URL, and turns the answer into a result or an outcome.
package httpcall

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/attempt"
	"github.com/subscriber/subscriber/internal/limits"
	"github.com/subscriber/subscriber/internal/mask"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/proc"
	"github.com/subscriber/subscriber/internal/timeout"
	"github.com/subscriber/subscriber/queue"
)

const (
	maxIdleConnections = 1024
	// maxUnread is how much of an unwanted body is read to keep its connection.
	maxUnread = 256 << 10
	// maxQuoted is how much of a refusal's body goes into the cause.
	maxQuoted = 1024
)

// calls has an element for each call in progress in the process, so that they leave descriptors for others.
var calls = make(chan struct{}, limits.Calls())

// An Endpoint is a URL to post to. It is safe for concurrent use.
type Endpoint struct {
	url       string
	origin    string // names the endpoint in errors; its path and query may be secret
	headers   http.Header
	secrets   []string
	transport *http.Transport
}

// New checks a URL and the headers that go with every request. It makes no connection.
func New(rawURL string, headers map[string]string) (*Endpoint, error) {
	target, err := url.Parse(rawURL)
	if err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "" {
		return nil, errors.New("url: want a valid URL that begins with http:// or https:// and a host")
	}
	fixed, err := fixedHeaders(headers, target.User)
	if err != nil {
		return nil, err
	}
	target.User = nil
	e := &Endpoint{url: target.String(), origin: target.Scheme + "://" + target.Host, headers: fixed}
	for name, values := range fixed {
		e.secrets = append(e.secrets, mask.InSetting(name, values[0])...)
	}
	e.secrets = append(e.secrets, mask.InSetting("url", rawURL)...)
	e.transport = &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
		TLSHandshakeTimeout:    10 * time.Second,
		ForceAttemptHTTP2:      true,
		MaxIdleConnsPerHost:    min(maxIdleConnections, limits.Calls()),
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: 256 << 10,
	}
	return e, nil
}

// CloseIdle closes the connections that are not in use.
func (e *Endpoint) CloseIdle() { e.transport.CloseIdleConnections() }

// Post makes an attempt.
func (e *Endpoint) Post(ctx context.Context, in *attempt.Input) (queue.Message, error) {
	ctx, done, err := awaitSlot(ctx)
	defer done()
	if err != nil {
		return queue.Message{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(in.Message.Body))
	if err != nil {
		return queue.Message{}, err
	}
	request.Header = e.headersFor(ctx, in)
	request.Host = request.Header.Get("Host")

	response, err := e.transport.RoundTrip(request) // unlike a client, it follows no redirect
	if err != nil {
		return queue.Message{}, fmt.Errorf("POST to %s: %w", e.origin, err)
	}
	defer response.Body.Close()
	transcript := &attempt.Transcript{Source: "endpoint", Stream: "output", Secrets: e.secrets}
	transcript.Begin(ctx, in)
	if response.StatusCode/100 != 2 {
		return queue.Message{}, e.refusal(response, transcript)
	}

	// The work is done, so only a body that is the result has to arrive whole.
	switch in.Output {
	case attempt.Unread:
		_, _ = io.CopyN(io.Discard, response.Body, maxUnread)
		return queue.Message{}, nil
	case attempt.Logged:
		_, _ = io.CopyN(transcript, response.Body, int64(in.MaxOutput))
		transcript.End()
		return queue.Message{}, nil
	default:
		return e.result(ctx, in, response.Body)
	}
}

// awaitSlot waits until a call may begin. That time does not count toward the
// attempt's timeout. done must be called in any case.
func awaitSlot(ctx context.Context) (rest context.Context, done func(), err error) {
	select {
	case calls <- struct{}{}:
		return ctx, func() { <-calls }, nil
	default:
	}
	rest, cancel := timeout.Exclude(ctx, func(ctx context.Context) {
		select {
		case calls <- struct{}{}:
		case <-ctx.Done():
			err = outcome.Shortage(fmt.Errorf("the limit on open files leaves room for %d HTTP calls at a time", cap(calls)))
		}
	})
	if err != nil {
		return rest, cancel, err
	}
	return rest, func() {
		cancel()
		<-calls
	}, nil
}

func (e *Endpoint) result(ctx context.Context, in *attempt.Input, body io.Reader) (queue.Message, error) {
	spool := &proc.Spool{Limit: in.MaxOutput}
	defer spool.Discard()
	if _, err := spool.ReadFrom(body); err != nil {
		return queue.Message{}, fmt.Errorf("read the answer of %s: %w", e.origin, err)
	}
	if spool.TooLarge() { // the work is done, and doing it again would return as much
		return queue.Message{}, outcome.Reject(in.TooLarge())
	}
	result, err := spool.Bytes(proc.OutputCheck(ctx))
	return queue.Message{Body: result}, err
}

// refusal returns the outcome of an answer that is no success.
func (e *Endpoint) refusal(response *http.Response, transcript *attempt.Transcript) error {
	status := response.StatusCode
	cause := strings.TrimSpace(fmt.Sprintf("%s answered %d %s", e.origin, status, http.StatusText(status)))
	if status/100 == 3 {
		cause += " (no redirect is followed)"
	}
	if status != http.StatusSwitchingProtocols { // that body is the connection, and has no time limit
		// More is read than quoted, so that a secret at the cut is masked whole.
		start, _ := io.ReadAll(io.LimitReader(response.Body, attempt.TailSize))
		masked := transcript.Mask(string(start))
		if quoted := strings.TrimSpace(strings.ToValidUTF8(masked[:min(len(masked), maxQuoted)], "?")); quoted != "" {
			cause += ": " + quoted
		}
	}
	err := errors.New(cause)

	temporary := status == http.StatusRequestTimeout || status == http.StatusTooEarly || status == http.StatusTooManyRequests || status/100 == 5
	if !temporary {
		return outcome.Reject(err)
	}
	if delay, asked := retryAfter(response.Header); asked {
		return outcome.RetryAfter(delay, err)
	}
	return err
}

// retryAfter reads a Retry-After in seconds or as a date. A date counts from the sender's own clock, if it gave that.
func retryAfter(headers http.Header) (delay time.Duration, asked bool) {
	value := headers.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second, true
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0, false
	}
	now, err := http.ParseTime(headers.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(at.Sub(now), 0), true
}
