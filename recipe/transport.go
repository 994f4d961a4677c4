package recipe

import (
	"cmp"
	"net/http"

	"go.opentelemetry.io/otel/propagation"
)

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
