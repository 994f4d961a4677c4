// Package cli is the simplemq-subscriber command, and the one place that knows
// every back end. A Go program gets the same commands, with its own handlers
// and recipes beside those of the config file:
//
//	func main() { cli.App{Recipes: []*recipe.Recipe{processOrder}}.Main() }
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/lmittmann/tint"
	"golang.org/x/term"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/mask"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/recipe"
)

// An App is the command line. The zero value is simplemq-subscriber.
type App struct {
	// Name is the program's name in help and errors.
	Name string
	// Recipes and Queues are added to the config's. The config's limits for a queue win.
	Recipes []*recipe.Recipe
	Queues  map[string]recipe.Limit
	// Handlers registers Go handlers, which are matched before the config's.
	// It can also have messages start Recipes, with [recipe.Engine.Subscribe].
	Handlers func(*subscriber.Subscriber, *recipe.Engine)
	// Options are applied after those that the config gives.
	Options []subscriber.Option

	// The standard streams, if nil.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Main runs the command that the program's arguments name, and exits. The first
// SIGINT or SIGTERM drains, and the second cuts the drain short.
func (a App) Main() {
	// Starting a command blocks one of Go's processors until the child has been
	// scheduled, which on a small machine leaves cores idle.
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) < 8 {
		runtime.GOMAXPROCS(8)
	}
	stopping, stop := context.WithCancel(context.Background())
	aborting, abort := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		stop()
		<-signals
		abort()
	}()
	os.Exit(a.run(stopping, aborting, os.Args[1:]))
}

// Run runs a command until it ends or ctx does, and returns its exit code: 0
// for success, 1 for failure and 2 for wrong usage.
func (a App) Run(ctx context.Context, args ...string) int {
	return a.run(ctx, context.Background(), args)
}

// An invocation is one run of a command.
type invocation struct {
	App
	flags
	args     []string
	aborting context.Context
	log      *slog.Logger
	masker   mask.Masker

	config  *subscriber.Config
	secrets []string
	closers []io.Closer
}

type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func (a App) run(ctx, aborting context.Context, args []string) int {
	a.Name = cmp.Or(a.Name, "simplemq-subscriber")
	a.Stdin, a.Stdout, a.Stderr = cmp.Or[io.Reader](a.Stdin, os.Stdin), cmp.Or[io.Writer](a.Stdout, os.Stdout), cmp.Or[io.Writer](a.Stderr, os.Stderr)
	in := &invocation{App: a, aborting: aborting}
	c, err := in.parse(args)
	if err == nil && c != nil {
		if in.log, err = in.newLogger(); err == nil {
			err = errors.Join(c.run(in, ctx), in.close())
		}
	}
	if err == nil {
		return 0
	}
	in.notef("%s: %s", a.Name, err)
	if _, wrong := errors.AsType[usageError](err); !wrong {
		return 1
	}
	if c == nil {
		in.notef("See '%s --help'.", a.Name)
	} else {
		in.notef("See '%s %s --help'.", a.Name, c.name)
	}
	return 2
}

// notef tells the person something, beside the results.
func (in *invocation) notef(format string, args ...any) {
	_, _ = fmt.Fprintln(in.Stderr, text.Harmless(in.masker.Text(fmt.Sprintf(format, args...)), "\n\t"))
}

// close closes the back ends, last opened first.
func (in *invocation) close() (err error) {
	for ; len(in.closers) > 0; in.closers = in.closers[:len(in.closers)-1] {
		err = errors.Join(err, in.closers[len(in.closers)-1].Close())
	}
	return err
}

func (in *invocation) newLogger() (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(in.logLevel)); err != nil {
		return nil, usagef("log level %q is not debug, info, warn or error", in.logLevel)
	}
	switch options := (&slog.HandlerOptions{Level: level}); {
	case in.logFormat == "json":
		return slog.New(slog.NewJSONHandler(in.Stderr, options)), nil
	case in.logFormat != "text":
		return nil, usagef("log format %q is not text or json", in.logFormat)
	case isTerminal(in.Stderr):
		return slog.New(tint.NewTextHandler(in.Stderr, &tint.Options{Level: level, NoColor: os.Getenv("NO_COLOR") != ""})), nil
	default:
		return slog.New(slog.NewTextHandler(in.Stderr, options)), nil
	}
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
