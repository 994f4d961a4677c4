package subscriber

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/subscriber/subscriber/internal/text"
)

// Respond answers a request with a handler's result, or with its failure if
// that is not nil, and keeps trying until ctx ends. A result that is too large
// is answered with that error. A response that the queue will never take is
// kept as a dead letter. The name and ID are the handler's and the request's.
func (rt *Runtime) Respond(ctx context.Context, name, id string, request map[string]string, result Message, failure error) error {
	if rt.responses == nil {
		return errors.New("there is no response queue")
	}
	response := rt.response(name, request, result, failure)
	err := rt.responses.publish(ctx, response)
	if errors.Is(err, ErrTooLarge) {
		if failure == nil {
			failure = fmt.Errorf("cannot send the response: %w", err)
			rt.Log.ErrorContext(ctx, "response is too large", "handler", name, "messageId", id, "error", err)
		}
		response = rt.response(name, request, Message{}, failure)
		err = rt.responses.publish(ctx, response)
	}
	if errors.Is(err, ErrTooLarge) { // the request's own headers leave no room
		response = rt.response(name, routingOf(request), Message{}, failure)
		err = rt.responses.publish(ctx, response)
	}
	if err == nil || !final(err) {
		return err
	}
	publish, err := rt.bury(ctx, DeadLetter{
		Reason: ReasonUndeliverable, Cause: rt.Cause(err), Handler: name,
		Queue: rt.responses.info.Name, MessageID: id, Message: response,
	})
	if publish != nil {
		return publish()
	}
	return err
}

func (rt *Runtime) response(handler string, request map[string]string, result Message, failure error) Message {
	headers := cloneHeaders(request)
	maps.Copy(headers, result.Headers)
	for _, stale := range [...]string{headerStatus, headerExitCode, amqpPrefix + headerStatus, amqpPrefix + headerExitCode} {
		delete(headers, stale)
	}

	statusPrefix := ""
	_, hasExchange := request[headerExchange]
	_, hasRoutingKey := request[headerRoutingKey]
	if replyTo := request[headerReplyTo]; replyTo != "" {
		statusPrefix = amqpPrefix
		headers[headerExchange], headers[headerRoutingKey] = "", replyTo
		delete(headers, headerReplyTo)
	} else if hasExchange || hasRoutingKey {
		// This keeps the request's routing, so it may come back as a request.
		headers[headerResponders] = strings.TrimPrefix(request[headerResponders]+","+url.QueryEscape(cmp.Or(handler, "-")), ",")
	}

	if failure == nil {
		headers[statusPrefix+headerStatus] = "success"
		return Message{headers, result.Body}
	}
	code, body := explain(failure)
	headers[statusPrefix+headerStatus], headers[statusPrefix+headerExitCode] = "error", strconv.Itoa(code)
	return Message{headers, []byte(text.Tail(rt.masker.Text(body), maxCause))}
}

// explain returns the exit code and the body of an error response.
func explain(failure error) (code int, body string) {
	exit, ok := errors.AsType[*ExitError](failure)
	switch {
	case !ok && errors.Is(failure, errTimedOut):
		return -1, text.Shorten(failure.Error(), maxCause/2)
	case !ok:
		return 1, text.Shorten(failure.Error(), maxCause/2)
	case exit.Cause == nil:
		return exit.Code, exit.Stderr
	case exit.Stderr == "":
		return exit.Code, exit.Cause.Error()
	}
	return exit.Code, strings.TrimSuffix(exit.Stderr, "\n") + "\n" + exit.Cause.Error()
}

// routingOf returns the headers that a response needs to find its caller.
func routingOf(request map[string]string) map[string]string {
	routing := map[string]string{}
	for _, key := range [...]string{headerExchange, headerRoutingKey, headerReplyTo, headerCorrelate, headerCallID, headerResponders} {
		if value, ok := request[key]; ok {
			routing[key] = value
		}
	}
	return routing
}

// respondedBy reports whether the message is, or comes from, a response of this handler.
func (m Message) respondedBy(handler string) bool {
	responders := m.Headers[headerResponders]
	return responders != "" && slices.Contains(strings.Split(responders, ","), url.QueryEscape(handler))
}
