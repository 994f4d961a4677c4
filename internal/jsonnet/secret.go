package jsonnet

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/sacloud/sacloud-sdk-go/api/secretmanager"
	v1 "github.com/sacloud/sacloud-sdk-go/api/secretmanager/apis/v1"
	"github.com/sacloud/sacloud-sdk-go/common/saclient"
)

// secrets is what one evaluation has read from SAKURA Cloud's Secret Manager.
type secrets struct {
	client *v1.Client // nil until the first call
	cache  map[secretKey]string
	values []string
}

type secretKey struct{ vault, name string }

func secret(c call) (any, error) {
	s, key := &c.secrets, secretKey{c.text(0), c.text(1)}
	if value, ok := s.cache[key]; ok {
		return value, nil
	}
	name, suffix, versioned := strings.Cut(key.name, ":")
	if key.vault == "" || name == "" {
		return nil, errors.New("vault_id and name must not be empty")
	}
	request := v1.UnveilRequest{Name: name}
	if versioned {
		version, err := strconv.Atoi(suffix)
		if err != nil || version < 0 {
			return nil, fmt.Errorf("the version in %q must be a whole number, as in 'name:3'", key.name)
		}
		request.Version = v1.NewOptNilInt(version)
	}
	if s.client == nil {
		client, err := newSecretClient()
		if err != nil {
			return nil, err
		}
		s.client, s.cache = client, map[secretKey]string{}
	}
	// The SDK's SecretAPI would drop is_ok.
	answer, err := s.client.UnveilSecret(c.ctx, &v1.WrappedUnveilRequest{Secret: request}, v1.UnveilSecretParams{VaultResourceID: key.vault})
	if err == nil && !answer.IsOk {
		err = errors.New("the service answered with is_ok false")
	}
	if err != nil {
		return nil, fmt.Errorf("reading %q from vault %s: %w", key.name, key.vault, err)
	}
	value := answer.Secret.Value
	s.cache[key] = value
	if !slices.Contains(s.values, value) {
		s.values = append(s.values, value)
	}
	return value, nil
}

func newSecretClient() (*v1.Client, error) {
	var client saclient.Client
	if err := client.SetEnviron(os.Environ()); err != nil {
		return nil, err
	}
	if err := client.SetWith(saclient.WithMiddleware(checkAnswer)); err != nil {
		return nil, err
	}
	return secretmanager.NewClient(&client)
}

// checkAnswer bounds the body, and names the cause of a refusal.
func checkAnswer(req *http.Request, pull func() (saclient.Middleware, bool)) (*http.Response, error) {
	next, ok := pull()
	if !ok {
		return nil, errors.New("the SDK has no transport")
	}
	resp, err := next(req, pull)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusUnauthorized {
		resp.Body.Close()
		return nil, errors.New("401 Unauthorized: check SAKURA_ACCESS_TOKEN and SAKURA_ACCESS_TOKEN_SECRET")
	}
	resp.Body = http.MaxBytesReader(nil, resp.Body, maxBytes)
	return resp, nil
}

// mask hides the secrets in message, also as errors quote, escape or trim them.
func (s *secrets) mask(message string) string {
	var forms []string
	for _, value := range s.values {
		for _, v := range []string{value, strings.TrimSpace(value)} {
			quoted := strconv.Quote(v)
			forms = append(forms, v, quoted[1:len(quoted)-1], jsonnetEscape(v), url.QueryEscape(v), url.PathEscape(v))
		}
	}
	// Longest first, so that a secret inside another leaves no rest of it.
	slices.SortFunc(forms, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, form := range forms {
		if form != "" {
			pairs = append(pairs, form, "***")
		}
	}
	return strings.NewReplacer(pairs...).Replace(message)
}

// jsonnetEscape spells s as the interpreter does inside an array or object.
func jsonnetEscape(s string) string {
	var b strings.Builder
	for _, r := range s {
		if i := strings.IndexRune("\"\\\b\f\n\r\t", r); i >= 0 {
			b.WriteString(`\` + `"\bfnrt`[i:i+1])
		} else if unicode.IsControl(r) {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// traceWriter takes the lines of std.trace.
type traceWriter struct{ secrets *secrets }

func (w traceWriter) Write(line []byte) (int, error) {
	_, err := os.Stderr.WriteString(w.secrets.mask(string(line)))
	return len(line), err
}
