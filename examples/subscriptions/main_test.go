package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestAFailureAfterThePaymentRefundsIt(t *testing.T) {
	order := newFlows(newShop(t.Output())).order
	status, err := subscribertest.RunRecipe(t, order.Recipe, Order{Customer: "c-1"},
		recipe.SignalAfter(2*day, "paid", Payment{Settled: true}),
		recipe.FailStep("activate", errors.New("the database is down")))

	trail := strings.Join(status.Trail, ", ")
	if !errors.Is(err, recipe.ErrFailed) || trail != "charge, paid, activate, undo charge, mail.payment-failed" {
		t.Errorf("got %s, %v", trail, err)
	}
}

func TestAMonthOfTheService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var printed strings.Builder
		memory, shop := new(store.Memory), newShop(&printed)
		engine := recipe.NewEngine(memory, subscriber.WithLogger(subscribertest.Logger(t)))
		flows := newFlows(shop)
		flows.addTo(engine)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() { expect.Equal(t, "end of Run", engine.Run(ctx), nil) }()

		call := func(method, path, body string, want int) {
			w := httptest.NewRecorder()
			routes(engine, flows).ServeHTTP(w, httptest.NewRequest(method, path, strings.NewReader(body)))
			expect.Equal(t, method+" "+path, w.Code, want)
			time.Sleep(time.Second)
		}
		call(http.MethodPut, "/orders/1", `{"customer": "pays", "trial": true}`, 202)
		call(http.MethodPost, "/orders/1/payment", `{"settled": true}`, 202)
		call(http.MethodPut, "/orders/2", `{"customer": "cancels"}`, 202)
		call(http.MethodDelete, "/orders/2", "", 202)
		call(http.MethodPost, "/orders/2/payment", `{"settled": true}`, 409)
		call(http.MethodPut, "/orders/3", `{"customer": "silent"}`, 202)
		for range 30 * 4 {
			memory.Advance(6 * time.Hour)
			time.Sleep(2 * time.Second)
		}

		shop.mu.Lock()
		defer shop.mu.Unlock()
		expect.Equal(t, "the shop's work", strings.Split(strings.TrimSpace(printed.String()), "\n"), []string{
			"charged pays", "activated pays", "mailed pays welcome", "charged cancels", "refunded cancels", "charged silent",
			"refunded silent", "mailed silent payment-failed", "mailed pays trial-ends-soon", "charged pays",
		})
	})
}
