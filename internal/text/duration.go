package text

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"
)

const day = 24 * time.Hour

var leadingDays = regexp.MustCompile(`^([0-9]*\.?[0-9]+)d([0-9.].*)?$`)

// ParseDuration is [time.ParseDuration] with one more unit: "d", for 24 hours.
func ParseDuration(s string) (time.Duration, error) {
	spelt := s
	if parts := leadingDays.FindStringSubmatch(s); parts != nil {
		days, _ := strconv.ParseFloat(parts[1], 64) // too many are +Inf, which is refused below
		spelt = strconv.FormatFloat(24*days, 'f', -1, 64) + "h" + parts[2]
	}
	d, err := time.ParseDuration(spelt)
	if err != nil {
		return 0, fmt.Errorf(`%.40q is not a duration such as "30s", "1h30m" or "14d"; the units are ms, s, m, h and d`, s)
	}
	return d, nil
}

// Duration returns d in its largest unit.
func Duration(d time.Duration) string {
	for _, u := range [...]struct {
		size time.Duration
		name string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "min"}, {time.Second, "s"}} {
		if d >= u.size {
			return strconv.FormatFloat(math.Round(10*float64(d)/float64(u.size))/10, 'f', -1, 64) + " " + u.name
		}
	}
	return fmt.Sprintf("%.1f ms", float64(d)/float64(time.Millisecond))
}
