// Package cli is the simplemq-subscriber command, with every back end. A Go
// program gets the same commands, with its own handlers and recipes beside
// those of the config file:
//
//	func main() { cli.App{Recipes: []*recipe.Recipe{processOrder}}.Main() }
//
// To link only the back ends that it uses, a program imports package slim instead.
package cli

import (
	"context"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/cli/slim"
	"github.com/subscriber/subscriber/cli/withgoogle"
	"github.com/subscriber/subscriber/cli/withotlp"
	"github.com/subscriber/subscriber/cli/withpostgres"
	"github.com/subscriber/subscriber/cli/withrabbitmq"
	"github.com/subscriber/subscriber/cli/withsimplemq"
	"github.com/subscriber/subscriber/cli/withsqlite"
)

// An App is the command line, with the fields of [slim.App]. The zero value is simplemq-subscriber.
type App slim.App

// Main runs the command that the program's arguments name, and exits. See [slim.App.Main] for the signals.
func (a App) Main() { slim.App(a).Main(backEnds()...) }

// Run runs a command until it ends or ctx does, and returns its exit code: 0
// for success, 1 for failure and 2 for wrong usage.
func (a App) Run(ctx context.Context, args ...string) int {
	return slim.App(a).Run(ctx, args, backEnds()...)
}

// Load evaluates and checks a config file as the validate command does, except
// that it need not have handlers or recipes.
func Load(ctx context.Context, path string) (*subscriber.Config, error) {
	return slim.Load(ctx, path, backEnds()...)
}

func backEnds() []slim.BackEnd {
	return []slim.BackEnd{
		withsimplemq.BackEnd(), withsqlite.BackEnd(), withpostgres.BackEnd(),
		withrabbitmq.BackEnd(), withgoogle.BackEnd(), withotlp.BackEnd(),
	}
}
