// Command process-order-go is a recipe in Go, with all of simplemq-subscriber's commands:
//
//	go run ./examples/process-order-go try -c examples/process-order-go/config.jsonnet --recipe process-order '{"id": "order-17"}'
package main

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/cli"
	"github.com/subscriber/subscriber/recipe"
)

// Order is the input of a run.
type Order struct {
	ID   string `json:"id"`
	Card string `json:"card"`
}

// Entry is what the steps append.
type Entry struct {
	Type   string `json:"type"`
	ID     string `json:"id,omitempty"`
	State  string `json:"state,omitempty"`
	Amount int    `json:"amount,omitempty"`
}

var processOrder = recipe.New("process-order",
	recipe.Step("get.order", getOrder),
	recipe.Step("update.order-state--processing", setState("processing")),
	recipe.Step("perform.create-invoice", createInvoice).On("invoices"),
	recipe.Step("perform.collect-payment", collectPayment),
	recipe.Step("update.order-state--processed", setState("processed")),
).OnUnrecoverable(
	recipe.Step("update.order-state--cancelled", setState("cancelled")),
).Schema(json.RawMessage(`{"required": ["id"]}`))

func main() {
	cli.App{
		Name:    "process-order",
		Recipes: []*recipe.Recipe{processOrder},
		Queues:  map[string]recipe.Limit{"invoices": {Concurrency: 2, Rate: 10}},
	}.Main()
}

func getOrder(_ context.Context, run *recipe.Run[Order]) error {
	run.Append(Entry{Type: "order", ID: run.Input.ID, Amount: 4200})
	return nil
}

func setState(state string) func(context.Context, *recipe.Run[Order]) error {
	return func(_ context.Context, run *recipe.Run[Order]) error {
		run.Append(Entry{Type: "state", State: state})
		return nil
	}
}

func createInvoice(_ context.Context, run *recipe.Run[Order]) error {
	var order Entry
	if err := run.FindOrReject("order", &order); err != nil {
		return err
	}
	// The key is the same on every attempt, so a retry names the same invoice.
	run.Append(Entry{Type: "invoice", ID: run.IdempotencyKey(), Amount: order.Amount})
	return nil
}

func collectPayment(_ context.Context, run *recipe.Run[Order]) error {
	if run.Input.Card == "expired" {
		return subscriber.Unrecoverable(errors.New("the card has expired"))
	}
	run.Append(Entry{Type: "payment", State: "collected"})
	return nil
}
