package proc

import (
	"context"
	"io"
)

type admitKey struct{}

// WithAdmit returns a context whose commands show their output to admit before
// more than 1 MiB of it is read into memory. admit may wait, and its error is the attempt's.
func WithAdmit(ctx context.Context, admit func(output io.Reader) error) context.Context {
	return context.WithValue(ctx, admitKey{}, admit)
}

// Admit returns the function that was given to [WithAdmit], or nil.
func Admit(ctx context.Context) func(output io.Reader) error {
	admit, _ := ctx.Value(admitKey{}).(func(io.Reader) error)
	return admit
}
