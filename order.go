package subscriber

import (
	"slices"

	"github.com/subscriber/subscriber/internal/backlog"
)

// The store keeps the messages of a key apart. It cannot do so for those that were
// received before their handler had a key, so this file does, within one process.

// An order says which jobs a job must not run beside, if its handler has a key.
// The zero value is for one whose key is not known, and rules out all.
type order struct {
	known   bool
	inStore bool   // the store sees to it
	key     string // as the store has it
}

// findOrder is for a job from the backlog, whose record has this key.
func (j *job) findOrder(storedKey string) {
	h := j.handler
	switch {
	case storedKey != "":
		j.order = order{known: true, inStore: true, key: storedKey}
	case h.key != nil:
		key, err := h.keyOf(j.delivery.Message)
		j.order = order{known: err == nil, inStore: err == nil && key == "", key: backlog.StoreKey(h.line, key)}
	}
}

func (o order) rulesOut(other order) bool {
	return !o.known || !other.known || o.key != "" && o.key == other.key
}

// mustWaitForKey reports whether a job's key may be in use by one that is running.
func (l *lane) mustWaitForKey(j *job) bool {
	if l.handler.key == nil || j.order.inStore && l.unordered == 0 {
		return false
	}
	return slices.ContainsFunc(l.running, func(other *job) bool { return j.order.rulesOut(other.order) })
}
