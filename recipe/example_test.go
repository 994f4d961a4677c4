package recipe_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

type Order struct {
	Items []Item `json:"items"`
}

type Item struct {
	SKU string `json:"sku"`
}

func Example() {
	reserveItem := recipe.New("reserve-item", recipe.Step("perform.reserve", func(_ context.Context, run *recipe.Run[Item]) error {
		run.Append("reserved " + run.Input.SKU)
		return nil
	}))
	processOrder := recipe.New("process-order",
		recipe.Each("trigger-sub-sequence.items", reserveItem, func(_ context.Context, run *recipe.Run[Order]) ([]Item, error) {
			return run.Input.Items, nil
		}).Collect(),
		recipe.Step("perform.create-invoice", func(_ context.Context, run *recipe.Run[Order]) error {
			run.Append(map[string]string{"type": "invoice"})
			return nil
		}).On("invoices"),
	)

	engine := recipe.NewEngine(new(store.Memory)) // sqlite.New("state.db") would be durable
	engine.Queue("invoices", recipe.Limit{Concurrency: 2, Rate: 10})
	engine.Add(processOrder)

	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		id, err := engine.Start(ctx, "process-order", Order{Items: []Item{{"tea"}, {"pot"}}})
		if err != nil {
			log.Print(err)
			return
		}
		status, err := engine.Wait(ctx, id)
		fmt.Println(string(status.Message), err)
	}()
	if err := engine.Run(ctx); err != nil {
		log.Print(err)
	}
	// Output: {"items":[{"sku":"tea"},{"sku":"pot"}],"data":[{"type":"sub-sequence.reserve-item.processed","id":2,"results":[["reserved tea"],["reserved pot"]]},{"type":"invoice"}]} <nil>
}

func ExampleRecipe_OnUnrecoverable() {
	engine := recipe.NewEngine(new(store.Memory), subscriber.WithLogger(slog.New(slog.DiscardHandler)))
	engine.Add(recipe.New("pay", recipe.Step("perform.collect-payment", func(context.Context, *recipe.Run[Order]) error {
		return subscriber.Unrecoverable(errors.New("the card has expired"))
	})).OnUnrecoverable(recipe.Step("perform.cancel-order", func(_ context.Context, run *recipe.Run[Order]) error {
		fmt.Println("cancelling, because", run.Failure)
		return nil
	})))
	status, err := engine.Try(context.Background(), "pay", nil)
	fmt.Println(status.State, errors.Is(err, recipe.ErrFailed))
	// Output:
	// cancelling, because the card has expired
	// failed true
}
