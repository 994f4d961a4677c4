// Package slim is the simplemq-subscriber command with no back end of its own.
// A program passes those that it uses, and neither downloads nor links the others:
//
//	func main() {
//		slim.App{Recipes: []*recipe.Recipe{processOrder}}.Main(withpostgres.BackEnd())
//	}
//
// The back ends are in the packages withsimplemq, withsqlite, withpostgres,
// withrabbitmq, withgoogle and withotlp. Package cli is this with all of them.
package slim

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
	"slices"
	"syscall"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/cli/internal/backend"
	"github.com/subscriber/subscriber/internal/logwriter"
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
	// It is called again at each reload.
	Handlers func(*subscriber.Subscriber, *recipe.Engine)
	// Options are applied after those that the config gives.
	Options []subscriber.Option

	// The standard streams, if nil.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// A BackEnd lets a config name some types of queue or store. Each package cli/with… returns one.
type BackEnd = backend.Set

// Main runs the command that the program's arguments name, and exits. The first
// SIGINT or SIGTERM drains, the second cuts the drain short, and the third exits
// at once. SIGHUP makes the daemon read its config again.
func (a App) Main(backEnds ...BackEnd) {
	// Starting a command blocks one of Go's processors until the child has been
	// scheduled, which on a small machine leaves cores idle.
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) < 8 {
		runtime.GOMAXPROCS(8)
	}
	stopping, stop := context.WithCancel(context.Background())
	aborting, abort := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 3)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		stop()
		<-signals
		abort()
		<-signals
		os.Exit(1)
	}()
	in := a.newInvocation(backEnds)
	in.aborting = aborting
	in.hangUps = make(chan os.Signal, 1)
	os.Exit(in.run(stopping, os.Args[1:]))
}

// Run runs a command until it ends or ctx does, and returns its exit code: 0
// for success, 1 for failure and 2 for wrong usage. It handles no signals.
func (a App) Run(ctx context.Context, args []string, backEnds ...BackEnd) int {
	return a.newInvocation(backEnds).run(ctx, args)
}

// An invocation is one run of a command.
type invocation struct {
	app      App
	linked   backend.Set
	flags    flags
	args     []string
	aborting context.Context
	hangUps  chan os.Signal // nil unless the process's signals are ours

	log     *slog.Logger
	env     envFile
	config  *loaded
	closers []io.Closer
}

func (a App) newInvocation(backEnds []BackEnd) *invocation {
	a.Name = cmp.Or(a.Name, "simplemq-subscriber")
	a.Stdin = cmp.Or[io.Reader](a.Stdin, os.Stdin)
	a.Stdout = cmp.Or[io.Writer](a.Stdout, os.Stdout)
	a.Stderr = cmp.Or[io.Writer](a.Stderr, os.Stderr)
	return &invocation{app: a, linked: backend.Join(backEnds), aborting: context.Background()}
}

type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func (in *invocation) run(ctx context.Context, args []string) (exitCode int) {
	c, err := in.parse(args)
	if err != nil || c == nil {
		return in.report(c, err)
	}
	newHandler, err := in.logFormat()
	if err != nil {
		return in.report(c, err)
	}
	in.log = slog.New(newHandler(in.app.Stderr))
	if c.longLived {
		w := logwriter.New(in.app.Stderr, newHandler)
		defer w.Close()
		in.app.Stderr = w
		in.log = w.Logger()
		if in.hangUps != nil {
			signal.Notify(in.hangUps, syscall.SIGHUP)
			logwriter.SurviveClosedPipe()
		}
	}
	err = c.run(in, ctx)
	return in.report(c, errors.Join(err, in.close()))
}

// report prints a command's error, and returns its exit code. c is nil if no command was named.
func (in *invocation) report(c *command, err error) (exitCode int) {
	if err == nil {
		return 0
	}
	in.notef("%s: %s", in.app.Name, err)
	if _, wrong := errors.AsType[usageError](err); !wrong {
		return 1
	}
	if c == nil {
		in.notef("See '%s --help'.", in.app.Name)
	} else {
		in.notef("See '%s %s --help'.", in.app.Name, c.name)
	}
	return 2
}

func (in *invocation) masker() mask.Masker {
	if in.config == nil {
		return mask.Masker{}
	}
	return in.config.masker
}

// notef tells the person something, beside the results.
func (in *invocation) notef(format string, args ...any) {
	_, _ = fmt.Fprintln(in.app.Stderr, text.Harmless(in.masker().Text(fmt.Sprintf(format, args...)), "\n\t"))
}

// say prints a line of the result.
func (in *invocation) say(words ...any) error {
	_, err := fmt.Fprintln(in.app.Stdout, words...)
	return err
}

// close closes what the command has opened, last opened first.
func (in *invocation) close() (err error) {
	for _, closer := range slices.Backward(in.closers) {
		err = errors.Join(err, closer.Close())
	}
	in.closers = nil
	return err
}
