package tally

import "time"

// Average returns a moving average after one more sample. It is 0 only before the first.
func Average(old, sample time.Duration) time.Duration {
	if old == 0 {
		return max(sample, 1)
	}
	return max(old+(sample-old)/8, 1)
}
