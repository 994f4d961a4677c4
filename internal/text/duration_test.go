package text_test

import (
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/text"
)

func TestParseDurationTakesDays(t *testing.T) {
	for s, want := range map[string]time.Duration{"1d": 24 * time.Hour, "1.5d": 36 * time.Hour, "2d30m": 48*time.Hour + 30*time.Minute, "90s": 90 * time.Second} {
		got, err := text.ParseDuration(s)
		expect.NoError(t, err)
		expect.Equal(t, s, got, want)
	}
	for _, s := range []string{"d", "1", "1d1", "1day", "1d1d", "1w", "999999d"} {
		_, err := text.ParseDuration(s)
		expect.Fails(t, err, "is not a duration")
	}
}
