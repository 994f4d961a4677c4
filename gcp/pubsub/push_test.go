package pubsub_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp"
	"github.com/subscriber/subscriber/gcp/internal/pushtest"
	"github.com/subscriber/subscriber/gcp/pubsub"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/faketasks"
)

func TestPushBodies(t *testing.T) {
	auth := &gcp.PushAuth{Audience: "worker", ServiceAccount: "push@p.iam.example", HTTPClient: faketasks.Keys()}
	q := pubsub.New(pubsub.Config{Push: auth, Logger: pushtest.Quiet})
	defer q.Close()
	serve := func(method, body string) int {
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, "/", strings.NewReader(body))
		r.Header.Set("Authorization", "Bearer "+faketasks.NewClaims(auth.ServiceAccount, auth.Audience).Sign())
		q.ServeHTTP(w, r)
		return w.Code
	}
	deliver := func(body string) *subscriber.Delivery {
		go serve(http.MethodPost, body)
		return pushtest.Next(t, q)
	}

	d := deliver(`{"deliveryAttempt":3,"subscription":"projects/p/subscriptions/s","message":{"data":"aGk=",
		"attributes":{"job":"x","googclient_schemaencoding":"JSON"},"messageId":"7","message_id":"7",
		"publishTime":"2026-01-02T03:04:05Z","publish_time":"2026-01-02T03:04:05Z"}}`)
	want := subscriber.Message{Headers: map[string]string{"job": "x"}, Body: []byte("hi")}
	if !cmp.Equal(d.Message, want) || d.ID != "7" || d.Attempt != 3 || !d.Created.Equal(time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)) {
		t.Errorf("received %+v", d)
	}
	ids := map[string]bool{}
	for _, body := range []string{"", "unwrapped", `{"order":1}`, `{"message":{"messageId":"8","data":"%"}}`} {
		d := deliver(body)
		if d.Err == nil || string(d.Raw) != body || ids[d.ID] || deliver(body).ID != d.ID {
			t.Errorf("%q arrived as %+v", body, d)
		}
		ids[d.ID] = true
	}
	if code := serve(http.MethodGet, ""); code != http.StatusBadRequest {
		t.Errorf("a GET got %d", code)
	}
	if code := serve(http.MethodPost, strings.Repeat(" ", 15<<20)); code != http.StatusRequestEntityTooLarge {
		t.Errorf("an oversized push got %d", code)
	}
}

func TestRedeliveryJoinsItsPush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := pubsub.New(pubsub.Config{Push: &gcp.PushAuth{Token: "t"}, Logger: pushtest.Quiet})
		defer q.Close()
		post := func(subscription string, attempt int) <-chan int {
			body := fmt.Sprintf(`{"subscription":%q,"deliveryAttempt":%d,"message":{"messageId":"7"}}`, subscription, attempt)
			return pushtest.Serve(q, httptest.NewRequest(http.MethodPost, "/?token=t", strings.NewReader(body)))
		}
		post("a", 1)
		running := pushtest.Next(t, q)
		redelivery, other := post("a", 2), post("b", 1)
		got, err := q.Receive(t.Context(), 10)
		expect.NoError(t, err)
		expect.Equal(t, "new deliveries", len(got), 1)
		expect.NoError(t, running.Ack(t.Context()))
		expect.Equal(t, "answer to the redelivery", <-redelivery, http.StatusNoContent)
		expect.Equal(t, "answers to the other subscription", len(other), 0)
	})
}
