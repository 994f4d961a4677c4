package jsonnet

import (
	"context"
	"fmt"
	"io"
	"time"
)

const (
	ioTimeout    = 30 * time.Second
	queryTimeout = 10 * time.Second // DNS and jq
	maxBytes     = 16 << 20
)

var errTooLarge = fmt.Errorf("larger than the limit of %d MiB", maxBytes>>20)

func withTimeout(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, d, fmt.Errorf("timed out after %s", d))
}

func readLimited(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if len(data) > maxBytes {
		return nil, errTooLarge
	}
	return data, err
}
