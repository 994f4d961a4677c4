package main

import (
	"context"
	"errors"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/recipe"
)

const day = 24 * time.Hour

// An Order is a customer's wish for a plan, at first or at a renewal.
type Order struct {
	Customer string `json:"customer"`
	Plan     string `json:"plan"`
	VIP      bool   `json:"vip,omitempty"`
	Trial    bool   `json:"trial,omitempty"`
}

// A Charge is the payment provider's receipt, and a Payment its later word on how that went.
type (
	Charge struct {
		ID string `json:"id"`
	}
	Payment struct {
		Settled bool `json:"settled"`
	}
)

type run = recipe.Run[Order]

// flows are the service's recipes, and the signal that its webhook sends.
type flows struct {
	order    *recipe.Flow[Order]
	trial    *recipe.Flow[Order]
	renewals *recipe.Flow[struct{}]
	paid     *recipe.Signal[Payment]
}

func newFlows(shop *shop) flows {
	chargeCard := func(_ context.Context, run *run) (Charge, error) {
		return shop.charge(run.IdempotencyKey(), run.Input.Customer)
	}
	// The charge may have half happened, so the refund names it by its key and not by its result.
	refund := func(_ context.Context, run *run) error { return shop.refund(run.UndoKey()) }

	charge := recipe.Do("charge", chargeCard).Undo(refund).On("payments")
	paid := recipe.Await[Payment]("paid", 3*day)
	activate := recipe.Step("activate", func(_ context.Context, run *run) error {
		payment, err := paid.Result(run)
		if err != nil {
			return err
		}
		if !payment.Settled {
			return subscriber.Unrecoverable(errors.New("the bank declined the payment"))
		}
		return shop.activate(run.Input, run.Now().Add(30*day))
	})
	mail := func(subject string) *recipe.StepSpec {
		return recipe.Step("mail."+subject, func(_ context.Context, run *run) error { return shop.mail(run.Input.Customer, subject) })
	}

	// The trial mail has a run of its own, so that the order does not hold the customer's key for days.
	trial := recipe.Of[Order]("trial", recipe.Sleep("try-it", 11*day), mail("trial-ends-soon"))
	beginTrial := recipe.When(isTrial, recipe.Step("begin-trial", func(_ context.Context, run *run) error {
		run.Append(recipe.Sequence(trial.Recipe.Name(), run.Input))
		return nil
	}))
	order := recipe.Of[Order]("order", charge, paid, activate.Pivot(), mail("welcome"), beginTrial).
		Key(customerOf).Priority(vipsFirst).OnUnrecoverable(mail("payment-failed"))

	renewals := recipe.Of[struct{}]("renewals", recipe.Step("find", func(_ context.Context, run *recipe.Run[struct{}]) error {
		run.Append(recipe.Sequence(order.Recipe.Name(), shop.expiring(run.Now().Add(day))...))
		return nil
	}))
	return flows{order, trial, renewals, paid}
}

func isTrial(run *run) bool { return run.Input.Trial }

func customerOf(o Order) string { return o.Customer }

func vipsFirst(o Order) int {
	if o.VIP {
		return 5
	}
	return 0
}

func (f flows) addTo(engine *recipe.Engine) {
	engine.Queue("payments", recipe.Limit{Concurrency: 4, Rate: 20})
	engine.Add(f.order.Recipe, f.trial.Recipe, f.renewals.Recipe)
	engine.Schedule(recipe.Schedule{Name: "nightly", Cron: "0 3 * * *", TimeZone: "Europe/Stockholm", Recipe: "renewals"})
}
