package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/httpauth"
)

// tolerance bounds the replay of a signed request.
const tolerance = 5 * time.Minute

var errSignature = errors.New("the signature does not match the body and the secret")

// A verifier checks what it can before the body is read, and returns the check for the rest.
type verifier func(r *http.Request) (bodyVerifier, error)

// A bodyVerifier returns the ID of an authentic delivery, or "" if it has none.
type bodyVerifier func(body []byte) (deliveryID string, err error)

func (c Config) verifier() (verifier, error) {
	secret := strings.TrimSpace(c.Secret) // one from a file ends in a line feed
	if c.Name == "" {
		return nil, errors.New("name: is required")
	}
	if secret == "" {
		return nil, errors.New("secret: is required, or anyone could sign")
	}
	switch c.Type {
	case GitHub:
		return signingKey(secret).verifyGitHub, nil
	case Stripe:
		return signingKey(secret).verifyStripe, nil
	case Standard:
		key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimPrefix(secret, "whsec_"), "="))
		if err != nil || len(key) == 0 {
			return nil, errors.New(`secret: want "whsec_" and base64, as the sender shows it`)
		}
		return signingKey(key).verifyStandard, nil
	case Token:
		return token(secret).verify, nil
	}
	return nil, fmt.Errorf("type: %q is not github, stripe, standard or token", c.Type)
}

type signingKey []byte

// check compares, in constant time, each of the signatures with that of prefix and body.
func (k signingKey) check(signatures [][]byte, prefix string, body []byte) error {
	mac := hmac.New(sha256.New, k)
	mac.Write([]byte(prefix))
	mac.Write(body)
	want := mac.Sum(nil)
	for _, signature := range signatures {
		if hmac.Equal(signature, want) {
			return nil
		}
	}
	return errSignature
}

// decodeAll returns the signatures among the fields that have a prefix. There are several while a secret is rotated.
func decodeAll(fields []string, prefix string, decode func(string) ([]byte, error)) [][]byte {
	var signatures [][]byte
	for _, field := range fields {
		encoded, ok := strings.CutPrefix(field, prefix)
		if signature, err := decode(encoded); ok && err == nil {
			signatures = append(signatures, signature)
		}
	}
	return signatures
}

func checkTime(seconds string) error {
	signed, err := strconv.ParseInt(seconds, 10, 64)
	if err != nil {
		return errors.New("the signature has no timestamp in seconds")
	}
	now, allowed := time.Now().Unix(), int64(tolerance/time.Second)
	if signed < now-allowed || signed > now+allowed {
		return fmt.Errorf("the signature's timestamp is more than %v from this server's clock", tolerance)
	}
	return nil
}

func (k signingKey) verifyGitHub(r *http.Request) (bodyVerifier, error) {
	signatures := decodeAll([]string{r.Header.Get("X-Hub-Signature-256")}, "sha256=", hex.DecodeString)
	if len(signatures) == 0 {
		return nil, errors.New("the request has no valid X-Hub-Signature-256")
	}
	return func(body []byte) (string, error) {
		return r.Header.Get("X-GitHub-Delivery"), k.check(signatures, "", body)
	}, nil
}

func (k signingKey) verifyStripe(r *http.Request) (bodyVerifier, error) {
	fields := strings.FieldsFunc(r.Header.Get("Stripe-Signature"), func(c rune) bool { return c == ',' || c == ' ' })
	signatures := decodeAll(fields, "v1=", hex.DecodeString)
	if len(signatures) == 0 {
		return nil, errors.New("the request has no valid Stripe-Signature")
	}
	var seconds string
	for _, field := range fields {
		if value, ok := strings.CutPrefix(field, "t="); ok {
			seconds = value
		}
	}
	return func(body []byte) (string, error) {
		if err := k.check(signatures, seconds+".", body); err != nil {
			return "", err
		}
		var event struct {
			ID string `json:"id"`
		}
		_ = json.Unmarshal(body, &event) // an authentic body with no ID is still delivered
		return event.ID, nil
	}, checkTime(seconds)
}

func (k signingKey) verifyStandard(r *http.Request) (bodyVerifier, error) {
	id, seconds := r.Header.Get("Webhook-Id"), r.Header.Get("Webhook-Timestamp")
	signatures := decodeAll(strings.Fields(r.Header.Get("Webhook-Signature")), "v1,", base64.StdEncoding.DecodeString)
	if len(signatures) == 0 || id == "" {
		return nil, errors.New("the request has no valid webhook-signature and webhook-id")
	}
	return func(body []byte) (string, error) {
		return id, k.check(signatures, id+"."+seconds+".", body)
	}, checkTime(seconds)
}

type token string

func (t token) verify(r *http.Request) (bodyVerifier, error) {
	if !httpauth.Matches(httpauth.Presented(r), string(t)) && !httpauth.Matches(r.URL.Query().Get("token"), string(t)) {
		return nil, errors.New("send the secret as a Bearer token, a Basic password or ?token=")
	}
	return func([]byte) (string, error) { return r.Header.Get(idHeader), nil }, nil
}
