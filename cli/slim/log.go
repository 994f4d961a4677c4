package slim

import (
	"io"
	"log/slog"
	"os"

	"github.com/lmittmann/tint"
	"golang.org/x/term"
)

// logFormat returns what makes the log handler that the flags ask for.
func (in *invocation) logFormat() (func(io.Writer) slog.Handler, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(in.flags.logLevel)); err != nil {
		return nil, usagef("log level %q is not debug, info, warn or error", in.flags.logLevel)
	}
	options := &slog.HandlerOptions{Level: level}
	switch {
	case in.flags.logFormat == "json":
		return func(w io.Writer) slog.Handler { return slog.NewJSONHandler(w, options) }, nil
	case in.flags.logFormat != "text":
		return nil, usagef("log format %q is not text or json", in.flags.logFormat)
	case isTerminal(in.app.Stderr):
		coloured := &tint.Options{Level: level, NoColor: os.Getenv("NO_COLOR") != ""}
		return func(w io.Writer) slog.Handler { return tint.NewTextHandler(w, coloured) }, nil
	}
	return func(w io.Writer) slog.Handler { return slog.NewTextHandler(w, options) }, nil
}

// maskedLog returns the log for what does not mask the config's secrets by itself.
func (in *invocation) maskedLog() *slog.Logger { return in.masker().Logger(in.log) }

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
