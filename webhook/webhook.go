// Package webhook takes signed webhooks and puts them on a queue.
//
//	hook, err := webhook.New(webhook.Config{Name: "stripe", Type: webhook.Stripe, Secret: secret, Client: subscriber.NewClient(requests)})
//	mux.Handle("/hooks/stripe", hook)
//
// A message has the raw body, the header "webhook" with the hook's name, the
// HTTP headers in lower case without credentials, and the sender's delivery ID
// as "idempotency-key". So a redelivery starts no second run, and on a queue in
// the store it is no second message.
package webhook

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/httpauth"
	"github.com/subscriber/subscriber/internal/httpserver"
	"github.com/subscriber/subscriber/internal/mask"
	"github.com/subscriber/subscriber/internal/text"
)

const (
	maxBody = 10 << 20
	// sendTimeout leaves time to answer within the 10 s that GitHub waits.
	sendTimeout = 8 * time.Second

	nameHeader = "webhook"
	idHeader   = "idempotency-key"
)

// A Type says how a sender proves who it is.
type Type string

// The types. A signed time must be within five minutes of ours.
const (
	GitHub   Type = "github"   // X-Hub-Signature-256
	Stripe   Type = "stripe"   // Stripe-Signature
	Standard Type = "standard" // Standard Webhooks: webhook-signature
	Token    Type = "token"    // the secret as a Bearer token, a Basic password or ?token=
)

// A Config describes one webhook.
type Config struct {
	// Name is the value of each message's "webhook" header.
	Name string
	Type Type
	// Secret is as the sender shows it, with any "whsec_".
	Secret string
	// Client sends the messages.
	Client *subscriber.Client
	// Log gets refusals and failures. The default is [slog.Default].
	Log *slog.Logger
}

// Check reports a missing name, an unknown type or an unusable secret. It needs no Client.
func (c Config) Check() error {
	_, err := c.verifier()
	return err
}

// New returns the handler of one webhook, for any path. It answers a POST with 202 once the
// message is on the queue, 401 if it is not authentic, 413 if it is larger than 10 MiB or than
// the queue takes, and 503 if the queue cannot be reached.
func New(c Config) (http.Handler, error) {
	verify, err := c.verifier()
	if err != nil {
		return nil, err
	}
	if c.Client == nil {
		return nil, errors.New("a webhook needs a client")
	}
	secret := strings.TrimSpace(c.Secret)
	log := mask.New(secret).Logger(cmp.Or(c.Log, slog.Default())).With("webhook", c.Name)
	return httpserver.LimitBodies(&hook{name: c.Name, secret: secret, verify: verify, client: c.Client, log: log}), nil
}

type hook struct {
	name   string
	secret string
	verify verifier
	client *subscriber.Client
	log    *slog.Logger
}

func (h *hook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		httpauth.Fail(w, http.StatusMethodNotAllowed, "use POST")
		return
	}
	status, err := h.take(w, r)
	switch status {
	case http.StatusAccepted:
		httpauth.Answer(w, status, map[string]string{"status": "accepted"})
	case http.StatusServiceUnavailable: // the cause describes our back end, so it is not for the sender
		h.log.ErrorContext(r.Context(), "cannot queue a webhook", "error", err)
		w.Header().Set("Retry-After", "5")
		httpauth.Fail(w, status, "the message could not be queued: try again")
	default:
		h.log.WarnContext(r.Context(), "webhook refused", "status", status, "remote", r.RemoteAddr, "error", err)
		httpauth.Fail(w, status, err.Error())
	}
}

var errTooLarge = fmt.Errorf("the body is too large: the limit is %d bytes", maxBody)

func (h *hook) take(w http.ResponseWriter, r *http.Request) (status int, err error) {
	if r.ContentLength > maxBody {
		return http.StatusRequestEntityTooLarge, errTooLarge
	}
	verifyBody, err := h.verify(r)
	if err != nil {
		return http.StatusUnauthorized, err
	}
	var body bytes.Buffer
	_, err = body.ReadFrom(http.MaxBytesReader(w, r.Body, maxBody))
	if _, cut := errors.AsType[*http.MaxBytesError](err); cut {
		return http.StatusRequestEntityTooLarge, errTooLarge
	}
	if err != nil {
		return http.StatusBadRequest, fmt.Errorf("read the body: %w", err)
	}
	deliveryID, err := verifyBody(body.Bytes())
	if err != nil {
		return http.StatusUnauthorized, err
	}

	// Not every sender tries again, so one that hangs up does not stop the send.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), sendTimeout)
	defer cancel()
	err = h.send(ctx, subscriber.Message{Headers: h.headers(r, deliveryID), Body: body.Bytes()}, deliveryID)
	switch {
	case errors.Is(err, subscriber.ErrTooLarge):
		return http.StatusRequestEntityTooLarge, errors.New("the message is too large for the queue")
	case err != nil:
		return http.StatusServiceUnavailable, err
	}
	return http.StatusAccepted, nil
}

// send makes redeliveries one message where the queue can. Two senders may use the same IDs.
func (h *hook) send(ctx context.Context, m subscriber.Message, deliveryID string) error {
	if deliveryID != "" {
		err := h.client.Send(ctx, m, subscriber.DedupID("webhook:"+text.Digest(h.name, deliveryID)))
		if !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return h.client.Send(ctx, m)
}

// headers returns a message's headers. No signature covers the request's, so none
// of them may name the webhook, set the delivery ID or route a response.
func (h *hook) headers(r *http.Request, deliveryID string) map[string]string {
	headers := make(map[string]string, len(r.Header)+2)
	for name, values := range r.Header {
		name = strings.ToLower(name)
		value := strings.Join(values, ", ")
		if !mask.Credential(name) && name != idHeader && !strings.HasPrefix(name, "rabbitmq.") {
			headers[name] = h.withoutSecret(value)
		}
	}
	headers[nameHeader] = h.name
	if deliveryID != "" {
		headers[idHeader] = deliveryID
	}
	return headers
}

// withoutSecret hides a token in a header that repeats the URL, as proxies add.
func (h *hook) withoutSecret(value string) string {
	if strings.Contains(value, "token=") {
		return mask.New(h.secret).Text(value)
	}
	return value
}
