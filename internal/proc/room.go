package proc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"
)

// shortageAfter is how long commands wait for room before that counts as a shortage.
const shortageAfter = time.Second

// The room has a place for each command that may run. It belongs to the process, as the limits do.
var room struct {
	mu       sync.Mutex
	capacity capacity
	taken    int
	waiters  []*waiter // in order of arrival
	idle     []*Place  // oldest first

	crowd     int // how many places were taken when processes were last scarce
	crowdedAt time.Time

	short      error // why commands are held back
	shortSince time.Time
	shortLast  time.Time
}

type waiter struct {
	owner *Owner
	place chan *Place
}

// An Owner takes places for the processes of one command. The zero value is ready.
type Owner struct{ idle []*Place }

// A Tenant is a process that keeps its place between messages.
type Tenant interface {
	// Retire ends the process and then leaves its place.
	Retire()
}

// A Place is the right to run one process.
type Place struct {
	// Tenant is the idle process that the place came with, if any.
	Tenant Tenant

	owner *Owner
	since time.Time // when it was first taken
}

// TryTake returns a place if one is free, or else nil. It prefers one with a tenant of o.
func (o *Owner) TryTake() *Place {
	room.mu.Lock()
	defer room.mu.Unlock()
	return o.tryTake()
}

func (o *Owner) tryTake() *Place {
	if len(o.idle) > 0 {
		place := o.idle[len(o.idle)-1]
		place.endIdling()
		return place
	}
	if len(room.waiters) == 0 && fits() {
		return o.newPlace()
	}
	return nil
}

// Take waits for a place. If ctx ends first, the error says what is short.
func (o *Owner) Take(ctx context.Context) (*Place, error) {
	room.mu.Lock()
	if place := o.tryTake(); place != nil {
		room.mu.Unlock()
		return place, nil
	}
	w := &waiter{owner: o, place: make(chan *Place, 1)}
	room.waiters = append(room.waiters, w)
	if len(room.idle) > 0 {
		oldest := room.idle[0]
		oldest.endIdling()
		go oldest.Tenant.Retire()
	}
	room.mu.Unlock()

	// Room also appears when other programs end, and nothing notifies us of that.
	recheck := time.NewTicker(2 * measureEvery)
	defer recheck.Stop()
	for {
		select {
		case place := <-w.place:
			return place, nil
		case <-recheck.C:
			room.mu.Lock()
			serveWaiters()
			room.mu.Unlock()
		case <-ctx.Done():
			return w.giveUp()
		}
	}
}

func (w *waiter) giveUp() (*Place, error) {
	room.mu.Lock()
	defer room.mu.Unlock()
	i := slices.Index(room.waiters, w)
	if i < 0 {
		return <-w.place, nil
	}
	room.waiters = slices.Delete(room.waiters, i, i+1)
	return nil, room.short
}

// RetireIdle retires the idle tenants of o, and waits for them.
func (o *Owner) RetireIdle() {
	var retiring sync.WaitGroup
	room.mu.Lock()
	for _, place := range slices.Clone(o.idle) {
		place.endIdling()
		retiring.Go(place.Tenant.Retire)
	}
	room.mu.Unlock()
	retiring.Wait()
}

func (o *Owner) newPlace() *Place {
	room.taken++
	place := &Place{owner: o, since: time.Now()}
	if room.taken > 1 && room.capacity.tight(room.taken) {
		room.crowd = room.taken
		room.crowdedAt = place.since
	}
	return place
}

// Leave frees the place.
func (p *Place) Leave() {
	room.mu.Lock()
	defer room.mu.Unlock()
	room.taken--
	serveWaiters()
}

// Keep holds the place for a tenant until its owner takes it again, or another needs the room.
func (p *Place) Keep(tenant Tenant) {
	room.mu.Lock()
	defer room.mu.Unlock()
	p.Tenant = tenant
	switch {
	case len(room.waiters) == 0:
		p.owner.idle = append(p.owner.idle, p)
		room.idle = append(room.idle, p)
	case room.waiters[0].owner == p.owner:
		nextWaiter().place <- p
	default:
		go tenant.Retire()
	}
}

func (p *Place) endIdling() {
	same := func(other *Place) bool { return other == p }
	p.owner.idle = slices.DeleteFunc(p.owner.idle, same)
	room.idle = slices.DeleteFunc(room.idle, same)
}

// Crowded reports whether other processes are the likely reason why the command
// in this place could not fork. If so, it lets fewer commands run at once.
func (p *Place) Crowded() bool {
	room.mu.Lock()
	defer room.mu.Unlock()
	// The children of commands that have ended can count toward the limit for a while.
	crowded := room.crowdedAt.After(p.since.Add(-ceilingLasts))
	if !crowded && !room.capacity.tight(room.taken-1) && room.capacity.tasks >= 2*tasksEach {
		return false
	}
	room.capacity.halve(max(room.crowd, room.taken))
	return true
}

func fits() bool {
	limit, resource := room.capacity.limit(room.taken)
	if room.taken >= limit {
		noteShortage(fmt.Errorf("commands wait to start: %s leaves room for %d at a time", resource, limit))
	}
	return room.taken < limit
}

func serveWaiters() {
	for len(room.waiters) > 0 && fits() {
		w := nextWaiter()
		w.place <- w.owner.newPlace()
	}
}

func nextWaiter() *waiter {
	w := room.waiters[0]
	room.waiters = room.waiters[1:]
	return w
}

func noteShortage(cause error) {
	now := time.Now()
	if now.Sub(room.shortLast) > shortageAfter {
		room.shortSince = now
	}
	room.short = cause
	room.shortLast = now
}

// Short reports whether a command failed to start for want of descriptors, processes or memory, and notes it for [Shortage].
func Short(err error) bool {
	lacks := func(errno syscall.Errno) bool { return errors.Is(err, errno) }
	if !slices.ContainsFunc(shortageErrors, lacks) {
		return false
	}
	room.mu.Lock()
	defer room.mu.Unlock()
	noteShortage(fmt.Errorf("commands wait to start: %w", err))
	return true
}

// Shortage returns an error while commands are held back for want of descriptors, processes or memory.
func Shortage() error {
	room.mu.Lock()
	defer room.mu.Unlock()
	if time.Since(room.shortLast) > shortageAfter || room.shortLast.Sub(room.shortSince) < shortageAfter {
		return nil
	}
	return room.short
}
