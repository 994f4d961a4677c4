package queueclient

import (
	"reflect"
	"slices"
	"sync"
	"weak"

	"github.com/subscriber/subscriber/queue"
)

// A Cap limits the calls to a queue, of all kinds together.
type Cap struct {
	Queue     queue.Queue
	PerSecond float64
}

// A subscriber, an engine and clients that are given the same cap must share
// one pacer, or together they would exceed it. They know nothing of each other,
// so they meet here. An entry lasts only while one of them does.
var capped struct {
	sync.Mutex
	pacers []weak.Pointer[cappedPacer]
}

type cappedPacer struct {
	pacer Pacer
	cap   Cap
}

// pacerFor returns the pacer for the last of the caps that is q's, or else one without a cap.
func pacerFor(q queue.Queue, caps []Cap) *Pacer {
	for _, c := range slices.Backward(caps) {
		if Same(c.Queue, q) {
			return c.sharedPacer()
		}
	}
	return NewPacer(0)
}

func (c Cap) sharedPacer() *Pacer {
	capped.Lock()
	defer capped.Unlock()
	capped.pacers = slices.DeleteFunc(capped.pacers, func(p weak.Pointer[cappedPacer]) bool { return p.Value() == nil })
	for _, pointer := range capped.pacers {
		if p := pointer.Value(); p != nil && p.cap.PerSecond == c.PerSecond && Same(p.cap.Queue, c.Queue) {
			return &p.pacer
		}
	}
	p := &cappedPacer{cap: c}
	p.pacer.init(c.PerSecond)
	capped.pacers = append(capped.pacers, weak.Make(p))
	return &p.pacer
}

// Same reports whether a and b are one queue. It is ==, except that it does not
// panic on a struct with a map, a slice or a function: those are compared by address.
func Same(a, b queue.Queue) bool { return identical(reflect.ValueOf(a), reflect.ValueOf(b)) }

func identical(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return !a.IsValid() && !b.IsValid()
	}
	switch a.Kind() {
	case reflect.Map, reflect.Slice, reflect.Func:
		return a.Pointer() == b.Pointer()
	case reflect.Interface:
		return identical(a.Elem(), b.Elem())
	case reflect.Struct:
		return allIdentical(a.NumField(), a.Field, b.Field)
	case reflect.Array:
		return allIdentical(a.Len(), a.Index, b.Index)
	}
	return a.Equal(b)
}

func allIdentical(n int, a, b func(int) reflect.Value) bool {
	for i := range n {
		if !identical(a(i), b(i)) {
			return false
		}
	}
	return true
}
