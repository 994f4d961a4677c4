package queueclient

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/subscriber/subscriber/internal/tally"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/queue"
)

const (
	// After a refusal the pace is a little under what was granted. It stays
	// near that for a while and then climbs ever faster, to twice as much after
	// probeTime, until it is refused again or forgotten.
	backOffTo  = 0.9
	probeTime  = 2 * time.Second
	settleTime = 250 * time.Millisecond
	forgetIn   = 30 * time.Second
	slowest    = 1.0
	// Refusals rarer than this are noise, and are only retried.
	tolerated = 0.03
)

// A Pacer spaces the calls to a queue: under the user's cap, and near the rate
// that the service has shown it grants.
type Pacer struct {
	ceiling float64 // +Inf without a cap
	turn    chan struct{}
	waiting atomic.Int32
	limited atomic.Bool // there is a cap, or there has been a refusal

	mu               sync.Mutex
	limiter          *rate.Limiter
	granted, refused tally.Tally
	learnt           float64 // 0 until a refusal
	learntAt         time.Time
	probe            time.Duration
}

// NewPacer returns a pacer that allows at most ceiling calls a second, or any number if that is 0.
func NewPacer(ceiling float64) *Pacer {
	p := new(Pacer)
	p.init(ceiling)
	return p
}

func (p *Pacer) init(ceiling float64) {
	p.ceiling = ceiling
	p.limited.Store(ceiling > 0)
	if ceiling <= 0 {
		p.ceiling = math.Inf(1)
	}
	p.turn = make(chan struct{}, 1)
	p.limiter = rate.NewLimiter(1, 1)
	p.granted.Interval = time.Second / tally.Slots
	p.refused.Interval = time.Second / tally.Slots
}

func (p *Pacer) limit(now time.Time) float64 {
	age := now.Sub(p.learntAt)
	if p.learnt == 0 || age > forgetIn {
		return p.ceiling
	}
	return min(p.ceiling, p.learnt*(1+math.Pow(float64(age)/float64(p.probe), 3)))
}

// Take uses up a call and returns 0, or returns the time until one is free.
// An urgent call always goes, and later ones wait the longer for it.
func (p *Pacer) Take(urgent bool) time.Duration {
	if !p.limited.Load() {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	limit := p.limit(now)
	if math.IsInf(limit, 1) {
		return 0
	}
	p.limiter.SetLimitAt(now, rate.Limit(limit))
	p.limiter.SetBurstAt(now, 1+int(limit/50)) // makes up for late timers
	missing := 1 - p.limiter.TokensAt(now)
	if missing > 0 && !urgent {
		return max(time.Duration(min(missing/limit, 1)*float64(time.Second)), time.Millisecond)
	}
	if missing <= 1+limit { // bounds how far urgent calls can delay the later ones
		p.limiter.ReserveN(now, 1)
	}
	return 0
}

// Wait takes a call, in the order of asking.
func (p *Pacer) Wait(ctx context.Context) error {
	if !p.Busy() && p.Take(false) == 0 {
		return nil
	}
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// Lease renewals never wait, and could take every call. After two calls' time
	// this one goes anyway, since it may be the delete that ends a renewal.
	for since := time.Now(); ; {
		patience := time.Duration(2*float64(time.Second)/p.Pace()) - time.Since(since)
		d := p.Take(patience <= 0)
		if d == 0 {
			return nil
		}
		if !wake.Sleep(ctx, min(d, patience)) {
			return context.Cause(ctx)
		}
	}
}

// Pace returns the calls a second that are allowed now.
func (p *Pacer) Pace() float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.limit(time.Now())
}

// Busy reports whether calls are waiting for their turn.
func (p *Pacer) Busy() bool { return p.waiting.Load() > 0 }

func (p *Pacer) observe(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if !errors.Is(err, queue.ErrThrottled) {
		p.granted.Add(now)
		return
	}
	p.refused.Add(now)
	granted := p.granted.Rate(now, tally.Slots)
	// The calls that were already on their way say nothing of the new pace.
	if p.refused.Rate(now, tally.Slots) < tolerated*granted || now.Sub(p.learntAt) < settleTime {
		return
	}
	pace := backOffTo * granted
	if now.Sub(p.learntAt) < time.Second {
		pace = max(pace, backOffTo*p.learnt) // a service that counts by the second grants nothing in between
	}
	// In a burst that has just begun, the last second says too little, so the guess is soon tested again.
	p.probe = probeTime
	if now.Sub(p.learntAt) > forgetIn && p.granted.Rate(now, 3) > 2*granted {
		p.probe /= 5
	}
	p.learnt = max(pace, slowest)
	p.learntAt = now
	p.limited.Store(true)
}

// Capped reports whether the user has set a cap.
func (p *Pacer) Capped() bool { return !math.IsInf(p.ceiling, 1) }
