package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"

	"github.com/subscriber/subscriber/internal/deadletter"
	"github.com/subscriber/subscriber/internal/header"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/queue"
)

// A Reply is what a response is made from.
type Reply struct {
	Handler string            // or the recipe
	ID      string            // the request's, or the run's
	Request map[string]string // the request's headers
	Result  queue.Message
	Failure error // if not nil, the response is an error and Result is ignored

	// Original, if not nil, returns the request as a dead letter. It is kept
	// in place of a result that is too large, which no resend could deliver.
	Original func() deadletter.Letter

	// Sequence, if not nil, keeps the response behind those that were given to it before.
	// Placed, if not nil, may be called before Respond returns, once later ones cannot overtake it.
	Sequence *queueclient.Sequence
	Placed   func()
}

// Respond sends a response, and keeps trying until ctx ends. With an error,
// the reply is not settled, and should be tried again later.
//
// A result that the queue will never take becomes a dead letter, and the caller
// gets an error response if that can be sent. unsent then says why.
func (r *Runner) Respond(ctx context.Context, reply Reply) (unsent, err error) {
	if r.Responses == nil {
		return nil, errors.New("there is no response queue")
	}
	if reply.Failure != nil {
		return nil, r.respondWithFailure(ctx, reply)
	}
	response := r.Response(reply)
	err = r.Responses.PublishInOrder(ctx, response, reply.Sequence, reply.Placed)
	if err == nil || !queueclient.Final(err) {
		return nil, err
	}
	unsent = fmt.Errorf("cannot send the response: %w", err)
	return unsent, r.replaceUnsent(ctx, reply, response, unsent)
}

// replaceUnsent keeps a dead letter for a result that cannot be sent, and tells the caller.
func (r *Runner) replaceUnsent(ctx context.Context, reply Reply, response queue.Message, unsent error) error {
	letter := r.undeliverable(reply, response, unsent)
	if reply.Original != nil && errors.Is(unsent, queue.ErrTooLarge) {
		letter = reply.Original()
		letter.Reason = deadletter.Rejected
		letter.Cause = r.Cause(unsent)
	}
	publish, keepErr := r.DeadLetters.Keep(ctx, letter)
	if keepErr != nil && !errors.Is(keepErr, deadletter.ErrNowhere) {
		return fmt.Errorf("cannot keep a dead letter: %w", keepErr)
	}
	reply.Failure = unsent
	_, err := r.sendFailure(ctx, reply)
	switch {
	case !queueclient.Final(err):
		return err
	case err != nil && keepErr != nil: // neither the caller nor an operator would learn of it
		return fmt.Errorf("cannot keep a dead letter: %w", keepErr)
	case publish != nil:
		return publish()
	}
	return nil
}

func (r *Runner) respondWithFailure(ctx context.Context, reply Reply) error {
	response, err := r.sendFailure(ctx, reply)
	if err == nil || !queueclient.Final(err) {
		return err
	}
	publish, err := r.DeadLetters.Keep(ctx, r.undeliverable(reply, response, err))
	if publish != nil {
		return publish()
	}
	return err
}

// sendFailure sends an error response, and returns the last form that it tried.
func (r *Runner) sendFailure(ctx context.Context, reply Reply) (queue.Message, error) {
	response := r.Response(reply)
	err := r.Responses.PublishInOrder(ctx, response, reply.Sequence, nil)
	if errors.Is(err, queue.ErrTooLarge) { // the request's own headers leave no room
		reply.Request = header.Routing(reply.Request)
		response = r.Response(reply)
		err = r.Responses.PublishInOrder(ctx, response, reply.Sequence, nil)
	}
	return response, err
}

func (r *Runner) undeliverable(reply Reply, response queue.Message, cause error) deadletter.Letter {
	return deadletter.Letter{
		Reason: deadletter.Undeliverable, Cause: r.Cause(cause), Handler: reply.Handler,
		Queue: r.Responses.Info.Name, Place: r.Responses.Info.Place, MessageID: reply.ID, Message: response,
	}
}

// Response returns the message that answers a request.
func (r *Runner) Response(reply Reply) queue.Message {
	if reply.Failure != nil {
		reply.Result = queue.Message{}
	}
	headers := header.Clone(reply.Request)
	maps.Copy(headers, reply.Result.Headers)
	for _, stale := range [...]string{header.Status, header.ExitCode, header.AMQPPrefix + header.Status, header.AMQPPrefix + header.ExitCode} {
		delete(headers, stale)
	}
	r.route(reply, headers)

	status, exitCode := header.Status, header.ExitCode
	if reply.Request[header.ReplyTo] != "" { // or mqbridge would drop them
		status, exitCode = header.AMQPPrefix+header.Status, header.AMQPPrefix+header.ExitCode
	}
	if reply.Failure == nil {
		headers[status] = "success"
		return queue.Message{Headers: headers, Body: reply.Result.Body}
	}
	code, body := outcome.Explain(reply.Failure)
	headers[status] = "error"
	headers[exitCode] = strconv.Itoa(code)
	return queue.Message{Headers: headers, Body: []byte(text.Tail(r.Telemetry.Masker.Text(body), outcome.MaxCause))}
}

// route sets the headers that tell RabbitMQ, or mqbridge, where a response goes.
func (r *Runner) route(reply Reply, headers map[string]string) {
	if replyTo := reply.Request[header.ReplyTo]; replyTo != "" {
		headers[header.Exchange] = ""
		headers[header.RoutingKey] = replyTo
		delete(headers, header.ReplyTo)
		return
	}
	if isRouted(reply.Request) { // the response may come back as a request, which its handler must not take again
		headers[header.Responders] = header.WithResponder(reply.Request, reply.Handler)
	}
	if r.Responses.Info.System == "rabbitmq" && !reroutes(reply) {
		// With the request's routing it would reach every queue that the request did.
		delete(headers, header.Exchange)
		delete(headers, header.RoutingKey)
	}
}

// reroutes reports whether the handler chose a route, and did not only pass the request's headers on.
func reroutes(reply Reply) bool {
	for _, name := range [...]string{header.Exchange, header.RoutingKey} {
		chosen, set := reply.Result.Headers[name]
		if original, had := reply.Request[name]; set && (!had || chosen != original) {
			return true
		}
	}
	return false
}

func isRouted(headers map[string]string) bool {
	_, hasExchange := headers[header.Exchange]
	_, hasRoutingKey := headers[header.RoutingKey]
	return hasExchange || hasRoutingKey
}
