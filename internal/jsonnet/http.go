package jsonnet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

func httpGet(c call) (any, error) {
	return fetch(c.ctx, http.MethodGet, c.text(0), c.pairs(1), "")
}

func httpRequest(c call) (any, error) {
	return fetch(c.ctx, strings.ToUpper(c.text(0)), c.text(1), c.pairs(2), c.text(3))
}

func fetch(ctx context.Context, method, address string, headers map[string]string, body string) (any, error) {
	req, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("invalid request: %w", withoutURL(err))
	}
	req.Close = true // no idle connection outlives the evaluation
	req.Header.Set("User-Agent", "simplemq-subscriber")
	for name, value := range headers {
		req.Header.Set(name, value)
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, withoutURL(err)
	}
	defer resp.Body.Close()
	data, err := readLimited(resp.Body)
	if err != nil {
		return nil, fmt.Errorf("reading the response: %w", err)
	}
	fields := make(map[string]any, len(resp.Header))
	for name, values := range resp.Header {
		if len(values) == 1 {
			fields[name] = values[0]
		} else {
			fields[name] = array(values)
		}
	}
	return map[string]any{
		"status_code": resp.StatusCode,
		"status":      resp.Status,
		"headers":     fields,
		"body":        string(data),
	}, nil
}

// withoutURL drops the URL from an error, since its path or query may hold a token.
func withoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}
