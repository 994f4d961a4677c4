// Package strict decodes JSON into structs and reports every fault with its path.
package strict

import (
	"fmt"
	"strings"
)

// Faults is an error with a line for each fault.
type Faults struct {
	lines []string
	paths map[string]bool
}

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
	f.lines = append(f.lines, strings.TrimPrefix(path+": "+fmt.Sprintf(format, args...), ": "))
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

func (f *Faults) Error() string { return strings.Join(f.lines, "\n") }

// Err returns nil if there are no faults.
func (f *Faults) Err() error {
	if len(f.lines) == 0 {
		return nil
	}
	return f
}
