package jsonnet

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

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
		s.client = client
		s.cache = map[secretKey]string{}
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
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusUnauthorized {
		return nil, errors.New("401 Unauthorized: check SAKURA_ACCESS_TOKEN and SAKURA_ACCESS_TOKEN_SECRET")
	}
	body, err := readLimited(resp.Body)
	if err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}
