package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestExpiredCardCancelsTheOrder(t *testing.T) {
	status, err := subscribertest.RunRecipe(t, processOrder, Order{ID: "order-17", Card: "expired"})
	if !errors.Is(err, recipe.ErrFailed) || !strings.Contains(string(status.Message), `"state":"cancelled"`) {
		t.Errorf("got %s, %v", status.Message, err)
	}
}
