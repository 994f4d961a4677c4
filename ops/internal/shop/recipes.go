package shop

import (
	"context"
	"errors"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/subscribertest"
)

// An Order is the input of every recipe of the shop.
type Order struct {
	Customer string `json:"customer,omitempty"`
	Items    int    `json:"items,omitempty"`
	Gift     bool   `json:"gift,omitempty"`
	Note     string `json:"note,omitempty"`
}

// The recipes.
const (
	// Billing is dead at its step collect until the shop is mended.
	Billing = "billing"
	// Checkout has its customer as its key. It charges, with an undo, and awaits the signal approved.
	Checkout = "checkout"
	// Wholesale starts a Checkout for each item.
	Wholesale = "wholesale"
	// Renewal fails at its step renew and tries again, until the shop is mended. The schedule leap-day starts it.
	Renewal = "renewal"
	// Archive stays in its only step until the run is cancelled.
	Archive = "archive"
)

type run = recipe.Run[Order]

func (s *Shop) addRecipes(engine *recipe.Engine) {
	appends := func(name, entryType string) *recipe.StepSpec {
		return recipe.Step(name, func(_ context.Context, r *run) error {
			r.Append(map[string]string{"type": entryType})
			return nil
		})
	}
	callsBank := func(name string) *recipe.StepSpec {
		return recipe.Step(name, func(_ context.Context, r *run) error {
			if !s.Mended.Load() {
				return errors.New("POST https://bank.example/charges: 503 Service Unavailable")
			}
			r.Append(map[string]string{"type": "payment"})
			return nil
		})
	}
	each := func(child *recipe.Recipe) *recipe.StepSpec {
		return recipe.Each("items", child, func(_ context.Context, r *run) ([]Order, error) { return make([]Order, r.Input.Items), nil })
	}
	hangs := recipe.Step("compress", func(ctx context.Context, _ *run) error {
		select {
		case <-ctx.Done():
		case <-s.tb.Context().Done():
		}
		return ctx.Err()
	})
	checkout := recipe.Of[Order](Checkout,
		appends("reserve", "reservation").Undo(appends("release", "release")),
		appends("charge", "charge").Undo(appends("refund", "refund")),
		recipe.When(func(r *run) bool { return r.Input.Gift }, appends("wrap", "wrapping")),
		recipe.Await[map[string]string]("approved", 72*time.Hour),
		appends("ship", "shipment"),
	).Key(func(o Order) string { return o.Customer })

	engine.Add(
		checkout.Recipe,
		recipe.New(Wholesale, each(checkout.Recipe)),
		recipe.New(Billing, each(recipe.New("price", appends("look-up", "price"))), appends("invoice", "invoice"),
			callsBank("collect").Retry(subscriber.Retry{MaxAttempts: 2, Backoff: time.Millisecond}), appends("book", "booking")),
		recipe.New(Renewal, callsBank("renew").Retry(subscriber.Retry{MaxAttempts: 10_000, Backoff: 200 * time.Millisecond, MaxBackoff: 200 * time.Millisecond})),
		recipe.New(Archive, hangs),
	)
	// A leap day keeps a tick from falling within a test.
	engine.Schedule(recipe.Schedule{Name: "leap-day", Cron: "0 3 29 2 *", TimeZone: "Europe/Stockholm", Recipe: Renewal, Input: Order{}})
}

// Start starts a run.
func (s *Shop) Start(name, id string, o Order) {
	s.tb.Helper()
	_, err := s.Config.Engine.Start(s.tb.Context(), name, o, recipe.WithID(id))
	expect.NoError(s.tb, err)
}

// Await waits until a run is in a state.
func (s *Shop) Await(id string, state recipe.State) {
	s.tb.Helper()
	s.AwaitRun(id, string(state), func(r recipe.Status) bool { return r.State == state })
}

// AwaitRun waits until something holds of a run.
func (s *Shop) AwaitRun(id, what string, holds func(recipe.Status) bool) {
	s.tb.Helper()
	subscribertest.Eventually(s.tb, "run "+id+" is "+what, func() bool {
		r, err := s.Config.Engine.Inspect(s.tb.Context(), id)
		return err == nil && holds(r)
	})
}
