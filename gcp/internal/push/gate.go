// Package push takes HTTP pushes from Google Cloud and hands them to Receive.
package push

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"cloud.google.com/go/auth/credentials/idtoken"
	"github.com/golang-jwt/jwt/v5"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp"
	"github.com/subscriber/subscriber/internal/httpauth"
	"github.com/subscriber/subscriber/internal/httpserver"
)

const keyTimeout = 10 * time.Second

// A Gate authenticates and reads pushes, and logs those that are refused.
type Gate struct {
	auth      gcp.PushAuth
	validator *idtoken.Validator
	maxBody   int64
	log       *slog.Logger
}

// NewGate returns a gate for the pushes of one queue. The logger may be nil.
func NewGate(queue string, auth gcp.PushAuth, maxBody int64, log *slog.Logger) *Gate {
	validator, _ := idtoken.NewValidator(&idtoken.ValidatorOptions{Client: auth.HTTPClient}) // only stores its options
	return &Gate{auth: auth, validator: validator, maxBody: maxBody, log: cmp.Or(log, slog.Default()).With("queue", queue)}
}

// Check returns an error if the settings would let no push in, or are half made.
func (g *Gate) Check() error {
	switch {
	case g.auth.ServiceAccount != "" && g.auth.Audience == "":
		return fmt.Errorf("%w: push authentication has a service account but no audience", subscriber.ErrRefused)
	case g.auth.ServiceAccount == "" && g.auth.Token == "":
		return fmt.Errorf("%w: push authentication needs a service account or a token", subscriber.ErrRefused)
	}
	return nil
}

// refuse answers a push with a failure, so that it comes again.
func (g *Gate) refuse(w http.ResponseWriter, r *http.Request, code int, cause error) {
	// The path only: the query may hold the token.
	g.log.WarnContext(r.Context(), "push refused", "status", code, "path", r.URL.Path, "remote", r.RemoteAddr, "error", cause)
	http.Error(w, cause.Error(), code)
}

// Serve passes an authentic push on with its body, which is bounded in time and
// size. It answers any other request itself.
func (g *Gate) Serve(w http.ResponseWriter, r *http.Request, next func(w http.ResponseWriter, r *http.Request, body []byte)) {
	httpserver.LimitBodies(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !g.Admit(w, r) {
			return
		}
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, g.maxBody))
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			g.refuse(w, r, http.StatusRequestEntityTooLarge, fmt.Errorf("the push is over the limit of %d bytes", g.maxBody))
			return
		}
		if err != nil {
			g.refuse(w, r, http.StatusBadRequest, fmt.Errorf("reading the push: %w", err))
			return
		}
		httpserver.StayOpen(r)
		// The server's WriteTimeout would drop the ack of long work.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
		next(w, r, body)
	})).ServeHTTP(w, r)
}

// Admit reports whether a push is authentic. If not, it has been answered.
func (g *Gate) Admit(w http.ResponseWriter, r *http.Request) bool {
	err := g.authenticate(r)
	if _, outage := errors.AsType[*url.Error](err); outage {
		g.refuse(w, r, statusAgain, fmt.Errorf("fetching Google's signing keys: %w", err))
	} else if err != nil {
		w.Header().Set("WWW-Authenticate", "Bearer")
		g.refuse(w, r, http.StatusUnauthorized, err)
	}
	return err == nil
}

func (g *Gate) authenticate(r *http.Request) error {
	bearer := httpauth.Bearer(r)
	if httpauth.Matches(httpauth.Presented(r), g.auth.Token) || httpauth.Matches(r.URL.Query().Get("token"), g.auth.Token) {
		return nil
	}
	if bearer == "" || g.auth.Audience == "" || g.auth.ServiceAccount == "" {
		return errors.New("the push has no accepted token")
	}
	return g.verify(r.Context(), bearer)
}

// verify checks who the token names, and leaves audience, expiry and signature
// to the validator. That comes last, since it panics on some malformed tokens.
func (g *Gate) verify(ctx context.Context, bearer string) error {
	var claims struct {
		jwt.RegisteredClaims
		Email    string `json:"email"`
		Verified bool   `json:"email_verified"`
	}
	token, _, err := jwt.NewParser().ParseUnverified(bearer, &claims)
	switch {
	case err != nil || token.Method != jwt.SigningMethodRS256:
		return errors.New("the bearer token is not a Google OIDC token")
	case strings.TrimPrefix(claims.Issuer, "https://") != "accounts.google.com":
		return fmt.Errorf("the OIDC token is from %.100q, not from Google", claims.Issuer)
	case claims.Email != g.auth.ServiceAccount:
		return fmt.Errorf("the OIDC token is for another service account, %.100q", claims.Email)
	case !claims.Verified:
		return errors.New("the OIDC token's email address is not verified")
	}
	ctx, cancel := context.WithTimeout(ctx, keyTimeout)
	defer cancel()
	_, err = g.validator.Validate(ctx, bearer, g.auth.Audience)
	return err
}
