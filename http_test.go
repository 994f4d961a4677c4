package subscriber_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/outcome"
)

func endpoint(t *testing.T, serve http.HandlerFunc) *subscriber.HTTP {
	server := httptest.NewServer(serve)
	t.Cleanup(server.Close)
	h := &subscriber.HTTP{URL: server.URL + "/hooks/T0PSECRET?token=0123456789"}
	t.Cleanup(h.Stop)
	return h
}

func postTo(t *testing.T, h *subscriber.HTTP, req subscriber.Request) (string, error) {
	const parent = "00-5b8aa5a2d2c872e8321cf37308d69df2-051581bf3cb55c13-01"
	ctx := propagation.TraceContext{}.Extract(t.Context(), propagation.MapCarrier{"traceparent": parent})
	if req.Log == nil {
		req.Log = slog.New(slog.DiscardHandler)
	}
	result, err := h.Handle(ctx, &req)
	return string(result.Body), err
}

func mirror(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s %s\n", r.Method, r.Host, body)
	_ = r.Header.Write(w)
}

func TestHTTPPostsTheMessage(t *testing.T) {
	h := endpoint(t, mirror)
	h.Headers = map[string]string{"Authorization": "Bearer ours\n", "X-Tenant": "ours"}
	sent := map[string]string{"job": "refund", "x-note": "a\r\nX-Injected: forged", "bad name": "forged"}
	for _, name := range []string{
		"host", "authorization", "Proxy-Authorization", "cookie", "x_api_key", "x-forwarded-host", "x_tenant", "X-TENANT",
		"transfer-encoding", "content-length", "x-http-method-override", "simplemq-run-id", "traceparent",
	} {
		sent[name] = "forged"
	}
	got, err := postTo(t, h, subscriber.Request{Message: subscriber.Message{Headers: sent, Body: []byte(`{"a":1}`)}, ID: "m-1", Attempt: 2})
	expect.NoError(t, err)
	expect.Contains(t, got, "POST 127.0.0.1:", `{"a":1}`, "Job: refund", "Authorization: Bearer ours", "X-Tenant: ours",
		"Idempotency-Key: m-1", "Simplemq-Attempt: 2", "Content-Type: application/json", "Traceparent: 00-5b8aa5a2")
	expect.Lacks(t, got, "forged")
}

func TestHTTPIdempotencyKey(t *testing.T) {
	h := endpoint(t, mirror)
	req := subscriber.Request{Message: subscriber.Message{Headers: map[string]string{"idempotency-key": "evt_1"}}, ID: "m-1"}
	got, err := postTo(t, h, req)
	expect.NoError(t, err)
	expect.Contains(t, got, "Idempotency-Key: evt_1")

	req.Env = map[string]string{"SIMPLEMQ_IDEMPOTENCY_KEY": "step-key", "SIMPLEMQ_RUN_ID": "order\n7", "SIMPLEMQ_CORRELATION_ID": "c-1"}
	got, err = postTo(t, h, req)
	expect.NoError(t, err)
	expect.Contains(t, got, "\nIdempotency-Key: step-key", "Simplemq-Run-Id: order%0A7", "\nCorrelation-Id: c-1")
}

func TestHTTPStatuses(t *testing.T) {
	h := endpoint(t, func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.Header.Get("Status"))
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		fmt.Fprint(w, "because ", r.Header.Get("X-Api-Key"), " ", r.URL.Query().Get("token"), strings.Repeat(" and more", 10_000))
	})
	h.Headers = map[string]string{"X-Api-Key": "sk_live_42"}
	for status, rejected := range map[int]bool{302: true, 307: true, 400: true, 401: true, 404: true, 408: false, 425: false, 429: false, 500: false, 503: false} {
		_, err := postTo(t, h, subscriber.Request{Message: subscriber.Message{Headers: map[string]string{"status": strconv.Itoa(status)}}})
		expect.Fails(t, err, fmt.Sprint("answered ", status), "because")
		expect.Equal(t, fmt.Sprint(status, " rejects"), errors.Is(err, subscriber.ErrRejected), rejected)
		expect.Lacks(t, err.Error(), "sk_live_42", "T0PSECRET", "0123456789")
		expect.Between(t, "length of the cause", len(err.Error()), 1000, 1200)
	}
}

func TestHTTPRetryAfter(t *testing.T) {
	h := endpoint(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", "Mon, 02 Jan 2006 15:00:00 GMT")
		w.Header().Set("Retry-After", r.Header.Get("Wait"))
		w.WriteHeader(http.StatusTooManyRequests)
	})
	for value, want := range map[string]time.Duration{
		"7": 7 * time.Second, "Mon, 02 Jan 2006 15:02:00 GMT": 2 * time.Minute, "soon": 0, "-1": 0, "99999999999999999999": (1<<31 - 1) * time.Second,
	} {
		_, err := postTo(t, h, subscriber.Request{Message: subscriber.Message{Headers: map[string]string{"wait": value}}})
		expect.Fails(t, err, "429")
		expect.Equal(t, "delay for "+value, outcome.AskedDelay(err), want)
	}
}

func TestHTTPAnswerIsBoundedAndWhole(t *testing.T) {
	endless := endpoint(t, func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 64<<10))
		}
	})
	_, err := postTo(t, endless, subscriber.Request{MaxOutput: 2 << 20})
	expect.Is(t, err, subscriber.ErrTooLarge)
	expect.Is(t, err, subscriber.ErrRejected)
	_, err = postTo(t, endless, subscriber.Request{NoReply: true})
	expect.NoError(t, err)

	cut := endpoint(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		fmt.Fprint(w, "half")
	})
	_, err = postTo(t, cut, subscriber.Request{})
	expect.Is(t, err, io.ErrUnexpectedEOF)
	expect.Equal(t, "rejected", errors.Is(err, subscriber.ErrRejected), false)
}

func TestHTTPLogsOutput(t *testing.T) {
	h := endpoint(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "shipped") })
	h.LogOutput = true
	var log strings.Builder
	got, err := postTo(t, h, subscriber.Request{Log: slog.New(slog.NewTextHandler(&log, nil))})
	expect.NoError(t, err)
	expect.Equal(t, "result", got, "")
	expect.Contains(t, log.String(), "output=shipped")
}

func TestHTTPNetworkErrorIsAFailure(t *testing.T) {
	_, err := postTo(t, endpoint(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), subscriber.Request{})
	expect.Fails(t, err, "POST to http://127.0.0.1")
	expect.Lacks(t, err.Error(), "T0PSECRET")
	expect.Equal(t, "rejected", errors.Is(err, subscriber.ErrRejected), false)
}

func TestHTTPCheck(t *testing.T) {
	for cause, h := range map[string]*subscriber.HTTP{
		"http://":    {URL: "127.0.0.1:3000/refunds"},
		"a host":     {URL: "https:///refunds"},
		"line break": {URL: "http://127.0.0.1", Headers: map[string]string{"A": "b\nc"}},
		"the name":   {URL: "http://127.0.0.1", Headers: map[string]string{"A:": "b"}},
		"connection": {URL: "http://127.0.0.1", Headers: map[string]string{"Content-Length": "1"}},
	} {
		expect.Fails(t, h.Check(t.Context()), cause)
	}
}
