package postgres

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// costlyEffort is how many dead index entries a search must pass before its level gets a floor.
	costlyEffort = 2000
	// floorLifePerEntry makes a floor last some 20 times as long as the search that it saves.
	floorLifePerEntry = 5 * time.Microsecond
	shortestFloorLife = time.Second
	// lookahead bounds a search above a floor, since ended leases leave dead entries in the future too.
	lookahead = 100 * time.Millisecond
	// commitLag is how far floors stay behind the clock when the store hears no notifications.
	commitLag = 50 * time.Millisecond
)

// floors let claims skip the dead index entries at the head of a queue. Those
// stay until a vacuum, which an open transaction anywhere in the database holds off.
//
// A level that was costly to search gets a floor: the slot of its first record,
// from which the next search starts. A write that puts a record below the floor
// says so in a notice, which lowers it. Notices can be lost, so every floor
// expires, and the search after that starts from the beginning again.
type floors struct {
	mu       sync.Mutex
	searches int // how many have begun
	byLevel  map[string]*floor
}

type floor struct {
	slot    time.Time
	expires time.Time
	search  int        // the newest search that has set slot
	lowered []lowering // those that the searches in progress may have missed
}

// A lowering is the earliest slot that was announced between the start of a search and that of the next.
type lowering struct {
	search int
	slot   time.Time
}

// A search is the floors that one claim uses.
type search struct {
	number int
	levels []string
	floors []time.Time
}

// name is how notices and the database's functions name a level.
func (l level) name() string { return strconv.Itoa(l.priority) + " " + l.queue }

func (s search) hasFloor(level string) bool { return slices.Contains(s.levels, level) }

// begin returns the floors for a claim on the queues under prefix.
func (f *floors) begin(prefix string) search {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.searches++
	s := search{number: f.searches}
	for name, floor := range f.byLevel {
		_, queue, _ := strings.Cut(name, " ")
		if strings.HasPrefix(queue, prefix) && time.Now().Before(floor.expires) {
			s.levels = append(s.levels, name)
			s.floors = append(s.floors, floor.lowest())
		}
	}
	return s
}

func (f *floor) lowest() time.Time {
	slot := f.slot
	for _, l := range f.lowered {
		slot = earlier(slot, l.slot)
	}
	return slot
}

// finish takes in what a search has found. No floor rises above ceiling, after which new records are put.
func (f *floors) finish(s search, levels []level, ceiling time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, l := range levels {
		if len(f.byLevel) == 0 && l.effort < costlyEffort {
			continue
		}
		name := l.name()
		known := f.byLevel[name]
		switch {
		case known != nil && known.search > s.number:
			continue
		case known != nil && s.hasFloor(name):
		case l.effort < costlyEffort:
			delete(f.byLevel, name)
			continue
		case known == nil:
			// The notices that came during this search were not kept, so the floor
			// starts out expired, and collects them while the next search finds its slot.
			f.add(name)
			continue
		default:
			known.expires = time.Now().Add(max(time.Duration(l.effort)*floorLifePerEntry, shortestFloorLife))
		}
		known.search = s.number
		known.slot = ceiling
		if l.head.Valid {
			known.slot = earlier(ceiling, l.head.Time)
		}
		known.lowered = slices.DeleteFunc(known.lowered, func(l lowering) bool { return l.search < s.number })
	}
}

func (f *floors) add(level string) {
	if f.byLevel == nil {
		f.byLevel = map[string]*floor{}
	}
	f.byLevel[level] = &floor{search: f.searches + 1}
}

// lower takes in a notice: a slot in microseconds, a space, and the name of a level.
func (f *floors) lower(notice string) {
	number, level, _ := strings.Cut(notice, " ")
	micros, err := strconv.ParseInt(number, 10, 64)
	f.mu.Lock()
	defer f.mu.Unlock()
	known := f.byLevel[level]
	if err != nil || known == nil {
		return
	}
	slot := time.UnixMicro(micros)
	// The list stays short even if no claim comes for this level again.
	if last := len(known.lowered) - 1; last >= 0 && (known.lowered[last].search == f.searches || last >= 16) {
		slot = earlier(slot, known.lowered[last].slot)
		known.lowered = known.lowered[:last]
	}
	known.lowered = append(known.lowered, lowering{search: f.searches, slot: slot})
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
