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
	"github.com/subscriber/subscriber/internal/httpauth"
)

// Handler serves b0rker's routes:
//
//	POST /v2/sequence/NAME   start a run
//	POST /v2/trigger/NAME    run a named trigger
//	GET  /_status
//
// A start answers 201 with correlationId and runId. It takes the headers
// correlation-id or x-correlation-id, and Idempotency-Key for the run's ID. It
// needs the token, as a Bearer token or a Basic password; "" refuses everyone.
func (e *Engine) Handler(token string) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /_status", func(w http.ResponseWriter, _ *http.Request) {
		httpauth.Answer(w, http.StatusOK, map[string]string{"status": "ok"})
	})
	mux.Handle("POST /v2/sequence/{name}", httpauth.Require(token, e.serveStart("")))
	mux.Handle("POST /v2/trigger/{name}", httpauth.Require(token, e.serveStart(triggerPrefix)))
	return mux
}

func (e *Engine) serveStart(namePrefix string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		run, err := e.startFrom(w, r, namePrefix)
		status := http.StatusServiceUnavailable
		switch {
		case err == nil:
			w.Header().Set(correlationHeader, run.correlation)
			httpauth.Answer(w, http.StatusCreated, map[string]string{"correlationId": run.correlation, "runId": run.id})
			return
		case errors.Is(err, subscriber.ErrNotFound):
			status = http.StatusNotFound
		case errors.Is(err, subscriber.ErrTooLarge):
			status = http.StatusRequestEntityTooLarge
		case errors.Is(err, ErrInvalid):
			status = http.StatusBadRequest
		case errors.Is(err, ErrConflict):
			status = http.StatusConflict
		}
		httpauth.Fail(w, status, e.rt.Cause(err))
	}
}

func (e *Engine) startFrom(w http.ResponseWriter, r *http.Request, namePrefix string) (started, error) {
	name := r.PathValue("name")
	if namePrefix == "" && strings.HasPrefix(name, triggerPrefix) {
		return started{}, fmt.Errorf("sequence %q: %w", name, subscriber.ErrNotFound)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 4*MaxMessage)) // with room for white space
	if _, cut := errors.AsType[*http.MaxBytesError](err); cut {
		return started{}, fmt.Errorf("the body is %w: the limit is %d bytes", subscriber.ErrTooLarge, MaxMessage)
	} else if err != nil {
		return started{}, fmt.Errorf("%w body: %w", ErrInvalid, err)
	}
	ctx := propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header))
	return e.start(ctx, namePrefix+name, body, start{
		id:          r.Header.Get("Idempotency-Key"),
		correlation: cmp.Or(r.Header.Get(correlationHeader), r.Header.Get("x-"+correlationHeader)),
	})
}
