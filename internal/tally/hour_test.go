package tally_test

import (
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/tally"
)

func TestAnHourForgetsOlderMinutes(t *testing.T) {
	start := time.Date(2030, 1, 1, 12, 30, 0, 0, time.UTC)
	var h tally.Hour
	for _, minute := range []time.Duration{0, 1, 2, 2, 61} {
		h.Add(start.Add(minute * time.Minute))
	}
	expect.Equal(t, "counts", h.Counts(start.Add(61*time.Minute)), [60]int{0: 2, 59: 1})
}
