package subscriber

import (
	"cmp"
	"context"
	"log/slog"
	"sync"

	"github.com/subscriber/subscriber/internal/attempt"
	"github.com/subscriber/subscriber/internal/httpcall"
)

// HTTP is a [Handler] that posts each message to a URL: the body, the headers,
// an Idempotency-Key that is the same on every attempt, and the trace.
//
// The body of a 2xx answer is the result. 408, 425, 429, 5xx and network errors
// are failures, and a Retry-After is taken as [RetryAfter]. Any other status is
// taken as [Reject]. No redirect is followed, and a message's headers can
// neither choose the host nor carry a credential.
//
// An HTTP must not be copied or changed after its first use.
type HTTP struct {
	URL string
	// Headers go with every request, in place of a message's of the same name.
	Headers map[string]string
	// LogOutput logs the answer's body, and leaves the result empty.
	LogOutput bool

	once     sync.Once
	endpoint *httpcall.Endpoint
	err      error
}

// Check reports a URL or a header that is not valid. It makes no connection.
func (h *HTTP) Check(context.Context) error {
	_, err := httpcall.New(h.URL, h.Headers)
	return err
}

// Handle implements [Handler].
func (h *HTTP) Handle(ctx context.Context, req *Request) (Message, error) {
	endpoint, err := h.prepared()
	if err != nil {
		return Message{}, err
	}
	return endpoint.Post(ctx, inputOf(req, h.LogOutput))
}

// Stop closes idle connections, as [Subscriber.Run] does before it returns. The HTTP can still be used.
func (h *HTTP) Stop() {
	if endpoint, err := h.prepared(); err == nil {
		endpoint.CloseIdle()
	}
}

func (h *HTTP) prepared() (*httpcall.Endpoint, error) {
	h.once.Do(func() { h.endpoint, h.err = httpcall.New(h.URL, h.Headers) })
	return h.endpoint, h.err
}

// inputOf returns a request as a command or a URL takes it.
func inputOf(req *Request, logOutput bool) *attempt.Input {
	in := &attempt.Input{
		Message:   req.Message,
		ID:        req.ID,
		Number:    req.Attempt,
		Env:       req.Env,
		Log:       cmp.Or(req.Log, slog.Default()),
		MaxOutput: cmp.Or(req.MaxOutput, attempt.DefaultMaxOutput),
	}
	if logOutput {
		in.Output = attempt.Logged
	} else if req.NoReply {
		in.Output = attempt.Unread
	}
	return in
}
