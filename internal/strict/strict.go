// Package strict decodes JSON into structs and reports every fault with its path.
package strict

import (
	"fmt"
	"slices"
	"strings"
)

// Faults is an error with a line for each fault.
type Faults struct {
	lines []line
	paths map[string]bool
}

type line struct{ path, text string }

// Add notes a fault, unless one at or above its path has already caused it.
func (f *Faults) Add(path, format string, args ...any) {
	for p := path; ; p = p[:max(strings.LastIndexAny(p, ".["), 0)] {
		if f.paths[p] {
			return
		}
		if p == "" {
			break
		}
	}
	if f.paths == nil {
		f.paths = map[string]bool{}
	}
	f.paths[path] = true
	f.lines = append(f.lines, line{path, fmt.Sprintf(format, args...)})
}

// Has reports whether there is a fault at exactly this path.
func (f *Faults) Has(path string) bool { return f.paths[path] }

// Check adds err, if there is one.
func (f *Faults) Check(path string, err error) {
	if err != nil {
		f.Add(path, "%v", err)
	}
}

// Require adds a fault unless a value is present.
func (f *Faults) Require(path string, present bool) {
	if !present {
		f.Add(path, "is required")
	}
}

// Forget drops the faults at or below these paths, which have no indexes.
func (f *Faults) Forget(paths ...string) {
	f.lines = slices.DeleteFunc(f.lines, func(l line) bool {
		at := indexes.ReplaceAllString(l.path, "") + "."
		return slices.ContainsFunc(paths, func(path string) bool { return strings.HasPrefix(at, path+".") })
	})
}

func (f *Faults) Error() string {
	texts := make([]string, len(f.lines))
	for i, l := range f.lines {
		texts[i] = strings.TrimPrefix(l.path+": "+l.text, ": ")
	}
	return strings.Join(texts, "\n")
}

// Err returns nil if there are no faults.
func (f *Faults) Err() error {
	if len(f.lines) == 0 {
		return nil
	}
	return f
}
