package httpcall

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/subscriber/subscriber/internal/attempt"
	"github.com/subscriber/subscriber/internal/mask"
	"github.com/subscriber/subscriber/internal/text"
)

var (
	// transportHeaders belong to the connection, so not even the configuration sets them.
	transportHeaders = []string{"connection", "content-length", "expect", "http2-settings", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
	// trustedHeaders could steer a request, change its answer, or vouch for its sender.
	trustedHeaders = []string{
		"host", "forwarded", "proxy", "accept-encoding", "range", "remote-user", "x-remote-user", "x-host", "x-real-ip",
		"x-original-url", "x-rewrite-url", "x-http-method", "x-http-method-override", "x-method-override",
	}
	trustedPrefixes = []string{"proxy-", "x-forwarded-", "simplemq-"}

	// Some servers take "_" and "." in a name for "-".
	dashes = strings.NewReplacer("_", "-", ".", "-")
)

// fixedHeaders checks the configured headers, and adds the URL's user to them.
func fixedHeaders(configured map[string]string, user *url.Userinfo) (http.Header, error) {
	request := http.Request{Header: http.Header{}}
	if user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	for _, name := range slices.Sorted(maps.Keys(configured)) {
		value := strings.TrimSpace(configured[name]) // a token from a file ends in a line feed
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			return nil, fmt.Errorf("headers: %q is not the name of an HTTP header", name)
		case !httpguts.ValidHeaderFieldValue(value):
			return nil, fmt.Errorf("headers: the value of %q has a line break or a control character", name)
		case slices.Contains(transportHeaders, strings.ToLower(name)):
			return nil, fmt.Errorf("headers: %q belongs to the connection, and cannot be set", name)
		}
		request.Header.Set(name, value)
	}
	return request.Header, nil
}

// headersFor returns the message's headers, overlaid by the attempt's and then by the fixed ones.
func (e *Endpoint) headersFor(ctx context.Context, in *attempt.Input) http.Header {
	message := in.Message
	headers := make(http.Header, len(message.Headers)+len(e.headers)+8)
	// Sorted, so that the same header always wins where two differ only in case.
	for _, name := range slices.Sorted(maps.Keys(message.Headers)) {
		value := message.Headers[name]
		switch {
		case e.reserved(name):
		case httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value):
			headers.Set(name, value)
		default:
			in.Log.WarnContext(ctx, "a header that HTTP cannot carry is left out", "header", text.Shorten(name, 100))
		}
	}

	variables := in.Variables(ctx)
	if variables["TRACEPARENT"] != "" {
		headers.Del("Tracestate")
	}
	for name, value := range variables {
		headers.Set(dashes.Replace(name), fitValue(value))
	}
	key := cmp.Or(variables["SIMPLEMQ_IDEMPOTENCY_KEY"], message.Header("idempotency-key"), headers.Get("Idempotency-Key"), in.ID)
	headers.Set("Idempotency-Key", fitValue(key))
	if correlation := variables["SIMPLEMQ_CORRELATION_ID"]; correlation != "" {
		headers.Set("Correlation-Id", fitValue(correlation))
	}

	maps.Copy(headers, e.headers)
	if headers.Get("Content-Type") == "" {
		headers.Set("Content-Type", cmp.Or(headers.Get("rabbitmq.content_type"), contentType(message.Body)))
	}
	if headers.Get("User-Agent") == "" {
		headers.Set("User-Agent", "simplemq-subscriber")
	}
	return headers
}

// reserved reports whether a message must not set a header.
func (e *Endpoint) reserved(name string) bool {
	name = dashes.Replace(strings.ToLower(name))
	for fixed := range e.headers {
		if strings.EqualFold(dashes.Replace(fixed), name) {
			return true
		}
	}
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	return slices.Contains(transportHeaders, name) || slices.Contains(trustedHeaders, name) ||
		slices.ContainsFunc(trustedPrefixes, hasPrefix) || mask.Credential(name)
}

// fitValue escapes an ID that a header cannot carry as it is.
func fitValue(value string) string {
	if httpguts.ValidHeaderFieldValue(value) {
		return value
	}
	return url.PathEscape(value)
}

func contentType(body []byte) string {
	if json.Valid(body) {
		return "application/json"
	}
	return "application/octet-stream"
}
