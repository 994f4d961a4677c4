// Package seq combines sequences that an error ends.
package seq

import (
	"iter"
	"slices"
)

// Map converts each value.
func Map[A, B any](in iter.Seq2[A, error], convert func(A) B) iter.Seq2[B, error] {
	return func(yield func(B, error) bool) {
		for a, err := range in {
			var b B
			if err == nil {
				b = convert(a)
			}
			if !yield(b, err) {
				return
			}
		}
	}
}

// Where yields the values that match.
func Where[T any](in iter.Seq2[T, error], matches func(T) bool) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for value, err := range in {
			if (err != nil || matches(value)) && !yield(value, err) {
				return
			}
		}
	}
}

// Take yields the first n values, or all if n is 0.
func Take[T any](in iter.Seq2[T, error], n int) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		taken := 0
		for value, err := range in {
			taken++
			if !yield(value, err) || taken == n {
				return
			}
		}
	}
}

// Merge makes one sorted sequence of several.
func Merge[T any](compare func(a, b T) int, sources ...iter.Seq2[T, error]) iter.Seq2[T, error] {
	type source struct {
		head T
		next func() (T, error, bool)
	}
	return func(yield func(T, error) bool) {
		var open []source
		pull := func(next func() (T, error, bool)) bool {
			head, err, more := next()
			if err != nil {
				yield(head, err)
			} else if more {
				open = append(open, source{head, next})
			}
			return err == nil
		}
		for _, s := range sources {
			next, stop := iter.Pull2(s)
			defer stop()
			if !pull(next) {
				return
			}
		}
		for len(open) > 0 {
			slices.SortFunc(open, func(a, b source) int { return compare(b.head, a.head) })
			first := open[len(open)-1]
			open = open[:len(open)-1]
			if !yield(first.head, nil) || !pull(first.next) {
				return
			}
		}
	}
}
