package storeio

import (
	"context"
	"crypto/rand"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/store"
)

// claimTimeout is how long a claim may take before its answer counts as lost.
const claimTimeout = 10 * time.Second

// A Claimer makes claims under names of its own, and loses none. A claim that
// fails may have leased records all the same, each of which would lose an
// attempt that was never made. So the next call first asks for those.
type Claimer struct {
	store store.Store
	name  string
	count atomic.Uint64

	mu         sync.Mutex
	unanswered []store.Claim
}

// NewClaimer returns a Claimer that is safe for concurrent use.
func NewClaimer(s store.Store) *Claimer { return &Claimer{store: s, name: rand.Text()[:12]} }

// NewHolder returns a name that no other lease has.
func (c *Claimer) NewHolder() string { return c.name + strconv.FormatUint(c.count.Add(1), 36) }

// Claim fills in the claim's Holder and makes it. After a failure, the records
// are instead those that the failed claim leased, which may be more, or of other
// queues, than this one asks for.
func (c *Claimer) Claim(ctx context.Context, claim store.Claim) (store.Claimed, error) {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	if lost, ok := c.takeUnanswered(); ok {
		lost.Recover = true
		claimed, err := c.try(ctx, lost)
		if err != nil || len(claimed.Records) > 0 {
			return claimed, err
		}
	}
	claim.Holder = c.NewHolder()
	return c.try(ctx, claim)
}

func (c *Claimer) try(ctx context.Context, claim store.Claim) (store.Claimed, error) {
	claimed, err := c.store.Claim(ctx, claim)
	if err != nil && len(claim.Asks) > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.unanswered = append(c.unanswered, claim)
	}
	return claimed, err
}

func (c *Claimer) takeUnanswered() (store.Claim, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.unanswered) == 0 {
		return store.Claim{}, false
	}
	claim := c.unanswered[0]
	c.unanswered = c.unanswered[1:]
	return claim, true
}
