package ops

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/status"
)

const (
	// reportTimeout lets the overview show what it can while the store or a broker hangs.
	reportTimeout = 3 * time.Second
	// A report is kept for reportAgeFactor times as long as it took to read, so that many open tabs cannot load the store.
	reportAgeFactor = 20
	maxReportAge    = 30 * time.Second
)

// A reportCache keeps a report for longer, the longer it took to read.
type reportCache struct {
	source   status.Source
	outdated atomic.Bool

	mu      sync.Mutex
	report  status.Report
	expires time.Time
}

func (c *reportCache) read(ctx context.Context) status.Report {
	c.mu.Lock()
	defer c.mu.Unlock()
	outdated := c.outdated.Swap(false)
	start := time.Now()
	if outdated || !start.Before(c.expires) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reportTimeout)
		defer cancel()
		c.report = c.source.Read(ctx)
		c.expires = time.Now().Add(min(reportAgeFactor*time.Since(start), maxReportAge))
	}
	return c.report
}

// forget makes the next report show what an action has changed.
func (c *reportCache) forget() { c.outdated.Store(true) }
