//go:build recipes

package subscribertest

import (
	"testing"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

// RunRecipe runs r to its end, with no store, no declared queues and no real
// waiting, as [recipe.Engine.Try] does. others are the recipes that it triggers by name.
func RunRecipe(tb testing.TB, r *recipe.Recipe, input any, others ...*recipe.Recipe) (recipe.Status, error) {
	e := recipe.NewEngine(new(store.Memory), subscriber.WithLogger(Logger(tb)))
	e.Add(r)
	e.Add(others...)
	return e.Try(tb.Context(), r.Name(), input)
}
