// Package attempt has what commands and URLs share: their input, and the logging of their output.
package attempt

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strconv"
	"strings"

	"github.com/subscriber/subscriber/internal/telemetry"
	"github.com/subscriber/subscriber/queue"
)

// DefaultMaxOutput bounds a result where nothing else does.
const DefaultMaxOutput = 16 << 20

// A Use is what becomes of an attempt's output.
type Use int

// The uses.
const (
	Returned Use = iota
	Logged
	Unread
)

// An Input is one attempt at a message or a step.
type Input struct {
	Message   queue.Message
	ID        string
	Number    int // from 1
	Env       map[string]string
	Log       *slog.Logger
	Output    Use
	MaxOutput int
}

// Variables returns the variables that describe the attempt.
func (in *Input) Variables(ctx context.Context) map[string]string {
	variables := map[string]string{"SIMPLEMQ_MESSAGE_ID": in.ID, "SIMPLEMQ_ATTEMPT": strconv.Itoa(in.Number)}
	for name, value := range telemetry.Headers(ctx) {
		variables[strings.ToUpper(name)] = value
	}
	maps.Copy(variables, in.Env)
	return variables
}

// TooLarge returns the error for an output of more than MaxOutput bytes.
func (in *Input) TooLarge() error {
	return fmt.Errorf("the output is %w: the limit is %d bytes", queue.ErrTooLarge, in.MaxOutput)
}
