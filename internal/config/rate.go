package config

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/subscriber/subscriber/internal/text"
)

// A Rate is a number of events a second. 0 means no limit.
type Rate float64

// parseRate reads "10/s", "30/m", "100/h", "500/d" or "5/10s". No text is no limit.
func parseRate(s string) (Rate, error) {
	if s == "" {
		return 0, nil
	}
	count, unit, _ := strings.Cut(strings.ReplaceAll(s, " ", ""), "/")
	if !strings.ContainsAny(unit, "0123456789") {
		unit = "1" + unit
	}
	n, errCount := strconv.ParseFloat(count, 64)
	period, errUnit := text.ParseDuration(unit)
	rate := n / period.Seconds()
	if errCount != nil || errUnit != nil || n <= 0 || !(rate > 1e-9 && rate <= 1e9) {
		return 0, fmt.Errorf(`%q is not a rate above zero, such as "10/s" or "30/m"`, s)
	}
	return Rate(rate), nil
}

// UnmarshalText reads a rate as parseRate does.
func (r *Rate) UnmarshalText(s []byte) (err error) {
	*r, err = parseRate(string(s))
	return err
}
