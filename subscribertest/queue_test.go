package subscribertest_test

import (
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

// This is NewQueue with a lease that the suite can wait out, and a second receiver.
func TestMemoryQueue(t *testing.T) {
	subscribertest.TestQueue(t, func(*testing.T) func() subscriber.Queue {
		m := new(store.Memory)
		return func() subscriber.Queue {
			return storequeue.New(m, subscribertest.NewQueue("jobs").Info(), time.Second)
		}
	})
}
