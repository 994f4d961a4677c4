package subscribertest

import (
	"testing"
	"time"
)

const patience = time.Minute

// Eventually waits until a condition holds, and fails the test after a minute.
// It is for real servers and processes, which testing/synctest cannot wait for.
func Eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("waited %v in vain until %s", patience, what)
		}
	}
}
