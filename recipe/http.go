package recipe

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"go.opentelemetry.io/otel/propagation"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/httpauth"
	"github.com/subscriber/subscriber/internal/httpserver"
	"github.com/subscriber/subscriber/internal/splice"
)

// Handler serves these routes, which but for the signal are b0rker's:
//
//	POST /v2/sequence/NAME       start a run; also /v2/sub-sequence/NAME and /v2/action/NAME
//	POST /v2/trigger/NAME        run a named trigger
//	POST /v2/signal/NAME?run=ID  send the body as a signal
//	POST /v2/resend              resend the dead run {"runId": ID}
//	GET  /_status
//
// The /v2 routes may have an app's name in front. A start answers 201 with
// correlationId and runId. It takes the headers correlation-id or
// x-correlation-id, or else the body's correlationId or meta.correlationId, and
// Idempotency-Key for the run's ID. All need the token, as a Bearer token or a
// Basic password; "" refuses everyone.
func (e *Engine) Handler(token string) http.Handler {
	routes := http.NewServeMux()
	route := func(pattern string, serve httpCall) {
		routes.Handle("POST /v2/"+pattern, httpauth.Require(token, httpserver.LimitBodies(e.serve(serve))))
	}
	for _, namespace := range []string{"sequence", "sub-sequence", "action"} {
		route(namespace+"/{name}", e.serveSequence)
	}
	route("trigger/{name}", func(r *http.Request, body []byte) (int, map[string]string, error) {
		return e.serveStart(r, flow.TriggerPrefix+r.PathValue("name"), body)
	})
	route("signal/{name}", e.serveSignal)
	route("resend", e.serveResend)
	routes.HandleFunc("GET /_status", func(w http.ResponseWriter, _ *http.Request) {
		httpauth.Answer(w, http.StatusOK, map[string]string{"status": "ok"})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		app, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		if app != "v2" && strings.HasPrefix(rest, "v2/") {
			http.StripPrefix("/"+app, routes).ServeHTTP(w, r)
		} else {
			routes.ServeHTTP(w, r)
		}
	})
}

// An httpCall returns the status and the fields of its answer.
type httpCall func(r *http.Request, body []byte) (int, map[string]string, error)

func (e *Engine) serve(call httpCall) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := readBody(w, r)
		if err != nil {
			httpauth.Fail(w, statusOfError(err), e.runner.Cause(err))
			return
		}
		status, answer, err := call(r, body)
		if err != nil {
			httpauth.Fail(w, statusOfError(err), e.runner.Cause(err))
			return
		}
		if id := answer["correlationId"]; id != "" {
			w.Header().Set(correlationHeader, id)
		}
		httpauth.Answer(w, status, answer)
	}
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 4*MaxMessage)) // with room for white space
	if _, cut := errors.AsType[*http.MaxBytesError](err); cut {
		return nil, fmt.Errorf("the body is %w: the limit is %d bytes", subscriber.ErrTooLarge, MaxMessage)
	}
	if err == nil {
		body, err = splice.Compact(body)
	}
	if err != nil {
		return nil, fmt.Errorf("%w body: it is not JSON: %w", ErrInvalid, err)
	}
	return body, nil
}

func statusOfError(err error) int {
	switch {
	case errors.Is(err, subscriber.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, subscriber.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, ErrConflict):
		return http.StatusConflict
	}
	return http.StatusServiceUnavailable
}

func (e *Engine) serveSequence(r *http.Request, body []byte) (int, map[string]string, error) {
	name := r.PathValue("name")
	if strings.HasPrefix(name, flow.TriggerPrefix) {
		return 0, nil, fmt.Errorf("sequence %q: %w", name, subscriber.ErrNotFound)
	}
	return e.serveStart(r, name, body)
}

// textAt returns the string that a path of names leads to in an object, or "".
func textAt(value []byte, path ...string) string {
	for _, name := range path {
		value = splice.Member(value, name)
	}
	text, _ := splice.Text(value)
	return text
}

func (e *Engine) serveStart(r *http.Request, recipe string, body []byte) (int, map[string]string, error) {
	correlation := cmp.Or(r.Header.Get(correlationHeader), r.Header.Get("x-"+correlationHeader))
	if inBody := cmp.Or(textAt(body, "correlationId"), textAt(body, "meta", "correlationId")); printable(inBody, flow.MaxID) {
		correlation = cmp.Or(correlation, inBody)
	}
	ctx := propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header))
	started, err := e.start(ctx, recipe, body, startSettings{id: r.Header.Get("Idempotency-Key"), correlation: correlation})
	return http.StatusCreated, map[string]string{"correlationId": started.CorrelationID, "runId": started.ID}, err
}

func (e *Engine) serveSignal(r *http.Request, body []byte) (int, map[string]string, error) {
	id := r.URL.Query().Get("run")
	if id == "" {
		return 0, nil, fmt.Errorf("%w request: name the run as ?run=ID", ErrInvalid)
	}
	_, err := e.Signal(r.Context(), id, r.PathValue("name"), body)
	return http.StatusAccepted, map[string]string{"runId": id}, err
}

func (e *Engine) serveResend(r *http.Request, body []byte) (int, map[string]string, error) {
	// A tool that was written for b0rker passes a dead letter's headers on.
	id := cmp.Or(r.URL.Query().Get("run"), textAt(body, "runId"), textAt(body, "headers", "run-id"))
	if id == "" {
		return 0, nil, fmt.Errorf(`%w request: name the dead run as {"runId": ID}, or give its dead letter's "headers"`, ErrInvalid)
	}
	return http.StatusCreated, map[string]string{"runId": id}, e.Resend(r.Context(), id)
}
