package webhook_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/subscribertest"
	"github.com/subscriber/subscriber/webhook"
)

type headers = map[string]string

var quiet = slog.New(slog.DiscardHandler)

// A recorder is a queue that keeps what it is sent, unless it has an error.
type recorder struct {
	queue.Queue
	sent []queue.Message
	err  error
}

func (*recorder) Info() queue.Info { return queue.Info{Name: "requests", MaxSize: 1 << 30} }

func (q *recorder) Send(_ context.Context, m queue.Message) error {
	if q.err == nil {
		q.sent = append(q.sent, m)
	}
	return q.err
}

// A delivery is a request to a webhook.
type delivery struct {
	kind    webhook.Type
	secret  string
	query   string
	headers headers
	body    string
}

func (d delivery) post(t *testing.T, to queue.Queue) *httptest.ResponseRecorder {
	client := subscriber.NewClient(to, subscriber.WithLogger(quiet))
	hook, err := webhook.New(webhook.Config{Name: "shop", Type: d.kind, Secret: d.secret, Client: client, Log: quiet})
	expect.NoError(t, err)
	request := httptest.NewRequest(http.MethodPost, "/hooks/shop"+d.query, strings.NewReader(d.body))
	for name, value := range d.headers {
		request.Header.Set(name, value)
	}
	answer := httptest.NewRecorder()
	hook.ServeHTTP(answer, request)
	return answer
}

// github is the example in GitHub's "Validating webhook deliveries".
func github() delivery {
	return delivery{kind: webhook.GitHub, secret: "It's a Secret to Everybody", body: "Hello, World!", headers: headers{
		"X-Hub-Signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
		"X-GitHub-Delivery":   "72d3162e",
	}}
}

// signedAt is the time of standard's test vector.
var signedAt = time.Unix(1614265330, 0)

// standard is the test vector of the Standard Webhooks libraries, behind a signature under an older secret.
func standard() delivery {
	return delivery{kind: webhook.Standard, secret: "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", body: `{"test": 2432232314}`, headers: headers{
		"webhook-id":        "msg_p5jXN8AQM9LWM0D4loKWxJek",
		"webhook-timestamp": "1614265330",
		"webhook-signature": "v1,b2xk v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
	}}
}

func stripe() delivery {
	d := delivery{kind: webhook.Stripe, secret: "whsec_test", body: `{"data":{"id":"pi_1"},"id":"evt_1"}`}
	mac := hmac.New(sha256.New, []byte(d.secret))
	fmt.Fprintf(mac, "%d.%s", signedAt.Unix(), d.body)
	d.headers = headers{"Stripe-Signature": fmt.Sprintf("t=%d,v1=00ff,v1=%x,v0=00", signedAt.Unix(), mac.Sum(nil))}
	return d
}

func bearer() delivery {
	return delivery{kind: webhook.Token, secret: "opensesame\n", body: "\xff", headers: headers{"Authorization": "Bearer opensesame", "Idempotency-Key": "k-1"}}
}

func at(t *testing.T, now time.Time, test func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(now))
		test(t)
	})
}

func TestAuthenticDeliveriesAreQueued(t *testing.T) {
	at(t, signedAt.Add(time.Minute), func(t *testing.T) {
		for id, d := range map[string]delivery{"72d3162e": github(), "msg_p5jXN8AQM9LWM0D4loKWxJek": standard(), "evt_1": stripe(), "k-1": bearer()} {
			q := &recorder{}
			expect.Equal(t, "status", d.post(t, q).Code, http.StatusAccepted)
			expect.Equal(t, "body", string(q.sent[0].Body), d.body)
			expect.Equal(t, "delivery ID", q.sent[0].Headers["idempotency-key"], id)
			expect.Lacks(t, fmt.Sprint(q.sent[0].Headers), "signature", "authorization")
		}
	})
}

func TestRedeliveryIsOneMessageInTheStore(t *testing.T) {
	q := subscribertest.NewQueue("requests")
	other, nameless := github(), github()
	other.headers["X-GitHub-Delivery"] = "other"
	delete(nameless.headers, "X-GitHub-Delivery")
	for _, d := range []delivery{github(), github(), other, github(), nameless, nameless} {
		expect.Equal(t, "status", d.post(t, q).Code, http.StatusAccepted)
	}
	deliveries, err := q.Receive(t.Context(), 10)
	expect.NoError(t, err)
	var ids []string
	for _, d := range deliveries {
		ids = append(ids, d.Headers["idempotency-key"])
	}
	expect.Equal(t, "delivery IDs", ids, []string{"72d3162e", "other", "", ""})
}

func TestForgeriesAreRefused(t *testing.T) {
	at(t, signedAt, func(t *testing.T) {
		q := &recorder{}
		for _, authentic := range []func() delivery{github, standard, stripe, bearer} {
			otherSecret, unsigned, otherBody := authentic(), authentic(), authentic()
			otherSecret.secret = "whsec_b3RoZXI="
			unsigned.headers = nil
			otherBody.body += " "
			forgeries := []delivery{otherSecret, unsigned}
			if otherBody.kind != webhook.Token {
				forgeries = append(forgeries, otherBody)
			}
			for _, d := range forgeries {
				expect.Equal(t, fmt.Sprint("status of ", d), d.post(t, q).Code, http.StatusUnauthorized)
			}
		}
		otherID := standard()
		otherID.headers["webhook-id"] = "msg_2"
		expect.Equal(t, "status with another ID", otherID.post(t, q).Code, http.StatusUnauthorized)
		expect.Equal(t, "messages", len(q.sent), 0)
	})
}

func TestReplaysAreRefused(t *testing.T) {
	for offset, want := range map[time.Duration]int{-301 * time.Second: 401, -300 * time.Second: 202, 300 * time.Second: 202, 301 * time.Second: 401} {
		at(t, signedAt.Add(offset), func(t *testing.T) {
			for _, d := range []delivery{standard(), stripe()} {
				expect.Equal(t, fmt.Sprint("status of ", d.kind, " at ", offset), d.post(t, &recorder{}).Code, want)
			}
		})
	}
}

func TestSenderCannotSetOurHeaders(t *testing.T) {
	d, q := github(), &recorder{}
	delete(d.headers, "X-GitHub-Delivery")
	for _, name := range []string{"Webhook", "Idempotency-Key", "rabbitmq.reply_to", "Cookie", "X-Api-Key", "X-GitHub-Event"} {
		d.headers[name] = "push"
	}
	d.post(t, q)
	expect.Equal(t, "headers", q.sent[0].Headers, headers{"webhook": "shop", "x-github-event": "push"})
}

func TestTokenInTheURLStaysOutOfTheMessage(t *testing.T) {
	d, q := bearer(), &recorder{}
	d.query = "?token=opensesame"
	d.headers = headers{"X-Original-URI": "/hooks/shop" + d.query}
	expect.Equal(t, "status", d.post(t, q).Code, http.StatusAccepted)
	expect.Lacks(t, fmt.Sprint(q.sent[0].Headers), "opensesame")
}

func TestLimitsAndOutages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		huge := bearer()
		huge.body = strings.Repeat("x", 10<<20+1)
		expect.Equal(t, "past our limit", huge.post(t, &recorder{}).Code, http.StatusRequestEntityTooLarge)
		expect.Equal(t, "past the queue's", bearer().post(t, &recorder{err: queue.ErrTooLarge}).Code, http.StatusRequestEntityTooLarge)

		start := time.Now()
		answer := bearer().post(t, &recorder{err: errors.New("db.internal is down")})
		expect.Equal(t, "in an outage", answer.Code, http.StatusServiceUnavailable)
		expect.Lacks(t, answer.Body.String(), "db.internal")
		expect.Between(t, "time to answer", time.Since(start), time.Second, 9*time.Second)
	})
}

func TestCheck(t *testing.T) {
	for cause, c := range map[string]webhook.Config{
		"name":        {Type: webhook.Token, Secret: "s"},
		"is required": {Name: "a", Type: webhook.GitHub, Secret: "\n"},
		"base64":      {Name: "a", Type: webhook.Standard, Secret: "whsec_"},
		`"gitlab"`:    {Name: "a", Type: "gitlab", Secret: "s"},
	} {
		expect.Fails(t, c.Check(), cause)
	}
}
