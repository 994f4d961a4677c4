package main

import (
	"strings"
	"testing"

	"github.com/subscriber/subscriber/subscribertest"
)

func TestExpiredCardCancelsTheOrder(t *testing.T) {
	status, err := subscribertest.RunRecipe(t, processOrder, Order{ID: "order-17", Card: "expired"})
	if err != nil || !strings.Contains(string(status.Message), `"state":"cancelled"`) {
		t.Errorf("got %s, %v", status.Message, err)
	}
}
