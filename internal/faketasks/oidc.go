package faketasks

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const keyID = "test-key"

var signingKey = sync.OnceValue(func() *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		panic(err)
	}
	return key
})

// Claims are the JSON fields of an OIDC token.
type Claims map[string]any

// NewClaims returns what Google says in a service account's token.
func NewClaims(email, audience string) Claims {
	now := time.Now()
	return Claims{
		"iss": "https://accounts.google.com", "aud": audience, "email": email, "email_verified": true,
		"iat": now.Unix(), "exp": now.Add(time.Hour).Unix(),
	}
}

// Sign returns the token, signed with the key that [Keys] serves.
func (c Claims) Sign() string {
	token := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims(c))
	token.Header["kid"] = keyID
	signed, err := token.SignedString(signingKey())
	if err != nil {
		panic(err)
	}
	return signed
}

// Keys returns a client for gcp.PushAuth.HTTPClient. It makes no connection,
// and answers every request with the key of this package's tokens.
func Keys() *http.Client { return &http.Client{Transport: keyServer{}} }

type keyServer struct{}

func (keyServer) RoundTrip(*http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Cache-Control", "public, max-age=3600")
	modulus := base64.RawURLEncoding.EncodeToString(signingKey().N.Bytes())
	fmt.Fprintf(w, `{"keys":[{"kty":"RSA","alg":"RS256","use":"sig","kid":%q,"e":"AQAB","n":%q}]}`, keyID, modulus)
	return w.Result(), nil
}
