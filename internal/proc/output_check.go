package proc

import (
	"context"
	"io"
)

type outputCheckKey struct{}

// WithOutputCheck returns a context whose commands show their output to check before
// more than 1 MiB of it is read into memory. check may wait, and its error is the attempt's.
func WithOutputCheck(ctx context.Context, check func(output io.Reader) error) context.Context {
	return context.WithValue(ctx, outputCheckKey{}, check)
}

// OutputCheck returns the function that was given to [WithOutputCheck], or nil.
func OutputCheck(ctx context.Context) func(output io.Reader) error {
	check, _ := ctx.Value(outputCheckKey{}).(func(io.Reader) error)
	return check
}
