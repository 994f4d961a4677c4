// Package httpauth guards HTTP handlers with a shared token.
package httpauth

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"net/http"
	"strings"
)

// Presented returns the Bearer token or the Basic password of a request.
func Presented(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	return Bearer(r)
}

// Bearer returns a request's Bearer token.
func Bearer(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// Matches compares in constant time. An empty token matches nothing.
func Matches(presented, token string) bool {
	got, want := sha256.Sum256([]byte(presented)), sha256.Sum256([]byte(token)) // or the time would tell the length
	return token != "" && subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// Require passes on only the requests that have the token. Since browsers send
// a Basic password by themselves, it also refuses changes that another site asks for.
func Require(token string, next http.Handler) http.Handler {
	next = http.NewCrossOriginProtection().Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if Matches(Presented(r), token) {
			next.ServeHTTP(w, r)
			return
		}
		cause := "send the token as a Bearer token or a Basic password"
		if token == "" {
			cause = "no http.token is configured, so only the health checks are served"
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="subscriber", charset="UTF-8"`)
		Fail(w, http.StatusUnauthorized, cause)
	})
}

// Answer writes a JSON object.
func Answer(w http.ResponseWriter, status int, fields map[string]string) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(fields) // the client may have gone
}

// Fail answers with the cause of a failure.
func Fail(w http.ResponseWriter, status int, cause string) {
	Answer(w, status, map[string]string{"error": cause})
}
