package subscribertest

import (
	"testing"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

// RunRecipe runs r to its end, with no store, no declared queues and no real
// waiting, as [recipe.Engine.Try] does. The options are the recipes that it
// triggers by name, [recipe.SignalAfter], [recipe.FailStep], [recipe.StartingAt]
// and those of a start. The status's Trail has the order of steps and undos.
func RunRecipe(tb testing.TB, r *recipe.Recipe, input any, opts ...recipe.TryOption) (recipe.Status, error) {
	e := recipe.NewEngine(new(store.Memory), subscriber.WithLogger(Logger(tb)))
	e.Add(r)
	return e.Try(tb.Context(), r.Name(), input, opts...)
}
