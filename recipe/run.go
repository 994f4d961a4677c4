package recipe

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"

	"go.opentelemetry.io/otel/propagation"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/text"
)

// A Run is what a Go step sees of its run. It is valid until the step returns,
// and Append is not safe for concurrent use.
type Run[In any] struct {
	Input In

	ID, CorrelationID string
	Recipe, Step      string
	Attempt           int          // from 1
	Failure           string       // in the unrecoverable handler, the error that led there
	Log               *slog.Logger // carries the IDs and names

	attempt *attempt
}

// An attempt is one call of a step.
type attempt struct {
	run     *run
	request *subscriber.Request
	output  output
	admit   func(io.Reader) error
}

// IdempotencyKey is the same on every attempt at this step of this run, and differs for any other.
func (r *Run[In]) IdempotencyKey() string { return idempotencyKey(r.ID, r.Step) }

func idempotencyKey(runID, step string) string { return text.Digest(runID, step) }

// Append adds v to the run's data if the step succeeds. A list is spread, and
// nil adds nothing. If v cannot be encoded as JSON, the run is rejected.
func (r *Run[In]) Append(v any) {
	encoded, err := marshal(v)
	if err != nil {
		r.attempt.output.fail(fmt.Errorf("cannot encode the step's output: %w", err))
		return
	}
	r.attempt.output.add(encoded)
}

// Data returns what earlier steps have appended.
func (r *Run[In]) Data() []json.RawMessage { return elements(r.attempt.run.dataList()) }

// Find decodes the first entry of Data whose "type" is entryType, and reports
// whether there is one. Its error, for an entry that does not fit, rejects the run.
func (r *Run[In]) Find(entryType string, into any) (bool, error) {
	for _, entry := range r.Data() {
		if typeOf(entry) != entryType {
			continue
		}
		if err := json.Unmarshal(entry, into); err != nil {
			return false, subscriber.Reject(fmt.Errorf("the data of type %q does not fit: %w", entryType, err))
		}
		return true, nil
	}
	return false, nil
}

// FindOrReject is like Find, and its error also rejects the run if there is no such entry.
func (r *Run[In]) FindOrReject(entryType string, into any) error {
	found, err := r.Find(entryType, into)
	if err == nil && !found {
		return subscriber.Reject(fmt.Errorf("no earlier step returned data of type %q", entryType))
	}
	return err
}

type correlationKey struct{}

// Transport returns a transport that adds the correlation-id header and the
// trace to requests made with a step's context. A nil base is [http.DefaultTransport].
func Transport(base http.RoundTripper) http.RoundTripper {
	return transport{cmp.Or(base, http.DefaultTransport)}
}

type transport struct{ base http.RoundTripper }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	if id, ok := ctx.Value(correlationKey{}).(string); ok {
		req = req.Clone(ctx)
		req.Header.Set(correlationHeader, id)
		propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(req.Header))
	}
	return t.base.RoundTrip(req)
}
