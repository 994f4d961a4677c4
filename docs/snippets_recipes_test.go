package docs

// These are the Go snippets of recipes.md and the README, which must compile.

import (
	"context"
	"time"

	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/sqlite"
)

type (
	Order struct {
		Customer string
		Rank     int
	}
	Payment struct{ Amount int }
	Receipt struct{}
	Parcel  struct{}

	doing[Out any] = func(context.Context, *recipe.Run[Order]) (Out, error)
)

func _(ctx context.Context, chargeCard doing[Receipt], ship doing[Parcel], refund func(context.Context, *recipe.Run[Order]) error) error {
	charge := recipe.Do("charge", chargeCard).Undo(refund)
	paid := recipe.Await[Payment]("paid", 72*time.Hour)
	order := recipe.Of[Order]("order", charge, paid, recipe.Do("ship", ship).Pivot())

	engine := recipe.NewEngine(sqlite.New("state.db"))
	engine.Add(order.Recipe)
	return engine.Run(ctx)
}

func _(charge *recipe.Typed[Order, Receipt], book func(context.Context, string, Order, Receipt) (Parcel, error)) recipe.AnyStep {
	ship := recipe.Do("ship", func(ctx context.Context, run *recipe.Run[Order]) (Parcel, error) {
		receipt, err := charge.Result(run)
		if err != nil {
			return Parcel{}, err
		}
		return book(ctx, run.IdempotencyKey(), run.Input, receipt)
	})
	return ship
}

func _(ctx context.Context, engine *recipe.Engine, order *recipe.Flow[Order], paid *recipe.Signal[Payment]) error {
	order.Key(func(o Order) string { return o.Customer }).Priority(func(o Order) int { return o.Rank })
	engine.Queue("payments", recipe.Limit{Concurrency: 2, Rate: 10})
	err := paid.Send(ctx, engine, "order-17", Payment{Amount: 4200})
	return err
}

func _(ctx context.Context, engine *recipe.Engine, input Order) (recipe.Started, error) {
	order := recipe.Declare[Order]("order", "paid")
	engine.Add(order.Recipe)
	started, err := order.Start(ctx, engine, input, recipe.WithID("order-17"))
	return started, err
}
