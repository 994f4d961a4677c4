package subscriber

import (
	"cmp"
	"slices"

	"github.com/subscriber/subscriber/internal/window"
)

// A reorderBuffer restores the order of messages that polls have brought side by side.
type reorderBuffer []reorderEntry

type reorderEntry struct {
	job *job
	// after is the last receive that could bring an older message: the latest one when this job arrived.
	after int
}

func (b *reorderBuffer) add(j *job, after int) {
	i, _ := slices.BinarySearchFunc(*b, j.delivery, func(e reorderEntry, d *Delivery) int {
		return cmp.Or(e.job.delivery.Created.Compare(d.Created), cmp.Compare(e.job.delivery.ID, d.ID))
	})
	*b = slices.Insert(*b, i, reorderEntry{j, after})
}

// next removes and returns the oldest job, unless an older one may still come.
func (b *reorderBuffer) next(w *window.Window) *job {
	if len(*b) == 0 || !w.Returned((*b)[0].after) {
		return nil
	}
	j := (*b)[0].job
	*b = (*b)[1:]
	return j
}
