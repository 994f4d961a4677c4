package ops

import (
	"fmt"
	"time"
)

// chartHeight is that of the chart's view box, in which each minute is 10 wide.
const chartHeight = 100

// A chart shows the attempts of each of the last 60 minutes, with the failed ones at the bottom.
type chart struct {
	succeeded, failed [60]int
}

type bar struct {
	X                       int
	Top, Height             int
	ErrorsTop, ErrorsHeight int
	Label                   string
}

func (c *chart) add(succeeded, failed [60]int) {
	for i := range succeeded {
		c.succeeded[i] += succeeded[i]
		c.failed[i] += failed[i]
	}
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

// Succeeded counts the attempts that succeeded in the hour.
func (c chart) Succeeded() int { return sum(c.succeeded[:]) }

// Failed counts the attempts that failed in the hour.
func (c chart) Failed() int { return sum(c.failed[:]) }

// Peak returns the attempts of the busiest minute.
func (c chart) Peak() (peak int) {
	for i := range c.succeeded {
		peak = max(peak, c.succeeded[i]+c.failed[i])
	}
	return peak
}

// Bars returns a bar for each minute that had attempts.
func (c chart) Bars() []bar {
	peak := c.Peak()
	height := func(n int) int {
		if n == 0 {
			return 0
		}
		return max(chartHeight*n/peak, 3) // one failure among thousands stays visible
	}
	var bars []bar
	for i, succeeded := range c.succeeded {
		failed := c.failed[i]
		if succeeded+failed == 0 {
			continue
		}
		minute := time.Now().UTC().Add(time.Duration(i-59) * time.Minute)
		bars = append(bars, bar{
			X:            10 * i,
			Top:          chartHeight - height(succeeded+failed),
			Height:       height(succeeded+failed) - height(failed),
			ErrorsTop:    chartHeight - height(failed),
			ErrorsHeight: height(failed),
			Label:        fmt.Sprintf("%s UTC: %s succeeded, %s failed", minute.Format("15:04"), number(succeeded), number(failed)),
		})
	}
	return bars
}
