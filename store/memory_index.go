package store

import (
	"cmp"

	"github.com/tidwall/btree"
)

type index = btree.BTreeG[*Record]

// indexes order the records of a Memory. An index that is empty is absent.
type indexes struct {
	claimable map[level]*index       // by Due
	queues    map[string]*index      // by Created
	keys      map[string]*index      // by Created
	listings  map[listingName]*index // by Changed
}

// A level is the records of one priority in a queue.
type level struct {
	queue    string
	priority int
}

type listingName struct{ kind, state, parent string }

func newIndexes() indexes {
	return indexes{map[level]*index{}, map[string]*index{}, map[string]*index{}, map[listingName]*index{}}
}

func byAge(a, b *Record) int    { return a.Created.Compare(b.Created) }
func byDue(a, b *Record) int    { return cmp.Or(a.Due.Compare(b.Due), byAge(a, b)) }
func byChange(a, b *Record) int { return cmp.Or(a.Changed.Compare(b.Changed), cmp.Compare(a.ID, b.ID)) }

func (x indexes) add(r *Record)    { x.update(r, true) }
func (x indexes) remove(r *Record) { x.update(r, false) }

func (x indexes) update(r *Record, present bool) {
	if r.Queue != "" {
		place(x.queues, r.Queue, byAge, r, present)
	}
	if r.Queue != "" && !r.Blocked {
		place(x.claimable, level{r.Queue, r.Priority}, byDue, r, present)
	}
	if r.Key != "" {
		place(x.keys, r.Key, byAge, r, present)
	}
	if r.State != "" {
		place(x.listings, listingName{r.Kind, r.ListedState(), ""}, byChange, r, present)
	}
	if r.State != "" && r.Parent != "" {
		place(x.listings, listingName{r.Kind, r.ListedState(), r.Parent}, byChange, r, present)
	}
}

func place[K comparable](all map[K]*index, name K, order func(a, b *Record) int, r *Record, present bool) {
	x := all[name]
	if x == nil {
		x = btree.NewBTreeG(func(a, b *Record) bool { return order(a, b) < 0 })
		all[name] = x
	}
	if present {
		x.Set(r)
		return
	}
	x.Delete(r)
	if x.Len() == 0 {
		delete(all, name)
	}
}
