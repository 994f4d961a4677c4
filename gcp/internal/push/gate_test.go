package push_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber/gcp"
	"github.com/subscriber/subscriber/gcp/internal/push"
	"github.com/subscriber/subscriber/internal/faketasks"
)

type noNetwork struct{}

func (noNetwork) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("no network")
}

func TestAdmit(t *testing.T) {
	const account, audience, secret = "push@p.iam.example", "https://worker.example/push", "s3cret"
	oidc := gcp.PushAuth{Audience: audience, ServiceAccount: account, HTTPClient: faketasks.Keys()}
	both, noAudience, noAccount, noKeys := oidc, oidc, oidc, oidc
	both.Token, noAudience.Audience, noAccount.ServiceAccount = secret, "", ""
	noKeys.HTTPClient = &http.Client{Transport: noNetwork{}}
	token := gcp.PushAuth{Token: secret}

	with := func(claim string, value any) string {
		claims := faketasks.NewClaims(account, audience)
		claims[claim] = value
		return "Bearer " + claims.Sign()
	}
	valid := with("sub", "1")
	parts := strings.Split(valid, ".")
	encode := func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }
	header := func(json string) string { return "Bearer " + encode(json) + "." + parts[1] + "." }
	basic := func(s string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(s)) }

	for name, c := range map[string]struct {
		auth                 gcp.PushAuth
		authorization, query string
		want                 int
	}{
		"OIDC":                  {oidc, valid, "", 200},
		"OIDC beside a token":   {both, valid, "", 200},
		"short issuer":          {oidc, with("iss", "accounts.google.com"), "", 200},
		"bearer":                {both, "bearer " + secret, "", 200},
		"basic":                 {token, basic("anyone:" + secret), "", 200},
		"query":                 {token, "", "?token=" + secret, 200},
		"query and proxy's JWT": {token, valid, "?token=" + secret, 200},
		"nothing given":         {both, "", "", 401},
		"wrong token":           {both, "Bearer " + secret + "x", "?token=" + secret + "x", 401},
		"token as user":         {token, basic(secret + ":"), "", 401},
		"nothing set":           {gcp.PushAuth{}, "Bearer ", "?token=", 401},
		"no audience set":       {noAudience, valid, "", 401},
		"no account set":        {noAccount, with("email", ""), "", 401},
		"other audience":        {oidc, with("aud", "https://other.example"), "", 401},
		"other account":         {oidc, with("email", "other@p.iam.example"), "", 401},
		"unverified":            {oidc, with("email_verified", false), "", 401},
		"other issuer":          {oidc, with("iss", "https://issuer.example"), "", 401},
		"expired":               {oidc, with("exp", time.Now().Add(-time.Minute).Unix()), "", 401},
		"wrong signature":       {oidc, parts[0] + "." + strings.Split(with("sub", "2"), ".")[1] + "." + parts[2], "", 401},
		"unsigned":              {oidc, header(`{"alg":"none"}`), "", 401},
		"other algorithm":       {oidc, header(`{"alg":"ES256","kid":"test-key"}`), "", 401},
		"null header":           {oidc, header(`null`), "", 401},
		"null claims":           {oidc, parts[0] + "." + encode("null") + "." + parts[2], "", 401},
		"keys out of reach":     {noKeys, valid, "", 500},
	} {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			gate := push.NewGate("q", c.auth, 10, slog.New(slog.NewTextHandler(&log, nil)))
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/"+c.query, nil)
			r.Header.Set("Authorization", c.authorization)
			admitted := gate.Admit(w, r)
			if w.Code != c.want || admitted != (c.want == http.StatusOK) {
				t.Errorf("admitted: %v, with %d %s; want %d", admitted, w.Code, w.Body, c.want)
			}
			if text := log.String(); (text == "") != admitted || strings.Contains(text, secret) || strings.Contains(text, parts[2]) {
				t.Errorf("a refusal, and no token, should be logged: %q", text)
			}
		})
	}
}
