package timeout

import (
	"context"
	"sync"
	"time"
)

// A lazyContext is made on its first use. Quick work often never looks at its
// context, and a timer would then cost more than the work does.
type lazyContext struct {
	limit limit

	once   sync.Once
	ctx    context.Context
	cancel context.CancelFunc
}

// get returns the real context.
func (c *lazyContext) get() context.Context {
	c.once.Do(func() {
		l := &c.limit
		c.ctx, c.cancel = context.WithDeadlineCause(context.WithValue(l.parent, key{}, l), l.first, l.cause)
	})
	if c.ctx == nil { // it ended before its first use
		ended, cancel := context.WithCancel(c.limit.parent)
		cancel()
		return ended
	}
	return c.ctx
}

func (c *lazyContext) end() {
	c.once.Do(func() {})
	if c.cancel != nil {
		c.cancel()
	}
}

func (c *lazyContext) Deadline() (time.Time, bool) { return c.get().Deadline() }
func (c *lazyContext) Done() <-chan struct{}       { return c.get().Done() }
func (c *lazyContext) Err() error                  { return c.get().Err() }
func (c *lazyContext) Value(key any) any           { return c.get().Value(key) }
