package store_test

import (
	"testing"

	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestMemory(t *testing.T) {
	subscribertest.TestStore(t, func(*testing.T) func() store.Store {
		m := new(store.Memory)
		return func() store.Store { return m }
	})
}
