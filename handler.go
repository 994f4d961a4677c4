package subscriber

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
)

// A Handler does the work for a message.
//
// With a nil error the message is done. If the handler responds, the result's
// body is the response's body, and its headers are added to the request's. An
// error is a failure; [Reject] and [RetryAfter] say what should follow. A panic
// is a failure of this message only.
//
// ctx ends at the handler's timeout, when the message's lease is lost, and when
// a shutdown is cut short. A message can be delivered more than once.
type Handler interface {
	Handle(ctx context.Context, req *Request) (Message, error)
}

// HandlerFunc makes a function a [Handler].
type HandlerFunc func(ctx context.Context, req *Request) (Message, error)

// Handle calls f.
func (f HandlerFunc) Handle(ctx context.Context, req *Request) (Message, error) { return f(ctx, req) }

// A Checker is a [Handler] that can tell, before any work is taken, that it is
// set up wrongly. [Subscriber.Run] fails at the start on any error from it.
type Checker interface {
	Check(ctx context.Context) error
}

// Middleware wraps a handler in another.
type Middleware func(Handler) Handler

// A Request is one attempt at a message. Handlers must not change its headers or body.
type Request struct {
	Message
	ID      string // the message's ID, the same on every attempt
	Queue   string
	Attempt int          // from 1; always 1 where neither the queue nor a [Retry] counts
	Log     *slog.Logger // carries the handler's name and the ID

	// NoReply is true when nobody will read the result.
	NoReply bool
	// MaxOutput is a size above which the result's body is of no use. 0 means 16 MiB.
	MaxOutput int
	// Env has more variables for a command.
	Env map[string]string
}

// JSON returns a handler that decodes the body for f and encodes what f
// returns. A body that does not decode is rejected.
func JSON[In, Out any](f func(ctx context.Context, req *Request, in In) (Out, error)) Handler {
	return HandlerFunc(func(ctx context.Context, req *Request) (Message, error) {
		var in In
		if err := json.Unmarshal(req.Body, &in); err != nil {
			return Message{}, Reject(fmt.Errorf("the body is not the expected JSON: %w", err))
		}
		out, err := f(ctx, req, in)
		if err != nil || req.NoReply {
			return Message{}, err
		}
		body, err := json.Marshal(out)
		if err != nil {
			return Message{}, Reject(fmt.Errorf("encode the result: %w", err))
		}
		return Message{Body: body}, nil
	})
}
