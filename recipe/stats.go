package recipe

import (
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/tally"
)

// Stats describes what this process has done for a recipe.
type Stats struct {
	Name            string
	Steps, Errors   int64   // attempts that succeeded, and that failed
	Rate, ErrorRate float64 // attempts a second, over the last minute
	// The last hour, with the current minute last.
	ProcessedByMinute, ErrorsByMinute [60]int
	Failing                           []StepFailure
}

// A StepFailure describes a step or an undo that has failed in this process.
type StepFailure struct {
	Step        string
	Errors      int64
	LastError   string
	LastErrorAt time.Time
}

// Stats describes each recipe that has steps, by name.
func (e *Engine) Stats() (all []Stats) {
	for _, name := range e.Recipes() {
		if prepared := e.lookUp(name); prepared.hasSteps() {
			all = append(all, prepared.stats.snapshot())
		}
	}
	return all
}

type recipeStats struct {
	name  string
	calls []*callStats
	ends  map[flow.State]metric.AddOption

	mu                            sync.Mutex
	succeeded, failed             int64
	attempts, errors              tally.Tally
	hourlySucceeded, hourlyFailed tally.Hour
}

type callStats struct {
	recipe    *recipeStats
	ok, error metric.RecordOption
	failure   StepFailure // guarded by the recipe's lock
}

func newRecipeStats(name string) *recipeStats {
	minute := tally.Tally{Interval: time.Minute / tally.Slots}
	s := &recipeStats{name: name, attempts: minute, errors: minute, ends: map[flow.State]metric.AddOption{}}
	for _, state := range []flow.State{flow.Done, flow.Failed, flow.Dead, flow.Cancelled} {
		s.ends[state] = endLabels(name, state)
	}
	return s
}

func endLabels(recipe string, state flow.State) metric.AddOption {
	return metric.WithAttributes(attribute.String("recipe", recipe), attribute.String("state", string(state)))
}

func (s *recipeStats) newCall(label string) *callStats {
	labels := func(result string) metric.RecordOption {
		return metric.WithAttributes(attribute.String("recipe", s.name), attribute.String("step", label), attribute.String("result", result))
	}
	c := &callStats{recipe: s, ok: labels("ok"), error: labels("error"), failure: StepFailure{Step: label}}
	s.calls = append(s.calls, c)
	return c
}

// add counts an attempt, which has failed unless cause is "".
func (c *callStats) add(now time.Time, cause string) {
	s := c.recipe
	s.mu.Lock()
	defer s.mu.Unlock()
	s.attempts.Add(now)
	if cause == "" {
		s.succeeded++
		s.hourlySucceeded.Add(now)
		return
	}
	s.failed++
	s.errors.Add(now)
	s.hourlyFailed.Add(now)
	c.failure.Errors++
	c.failure.LastError = cause
	c.failure.LastErrorAt = now
}

func (s *recipeStats) snapshot() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	stats := Stats{
		Name: s.name, Steps: s.succeeded, Errors: s.failed, Rate: s.attempts.Rate(now, tally.Slots), ErrorRate: s.errors.Rate(now, tally.Slots),
		ProcessedByMinute: s.hourlySucceeded.Counts(now), ErrorsByMinute: s.hourlyFailed.Counts(now),
	}
	for _, c := range s.calls {
		if c.failure.Errors > 0 {
			stats.Failing = append(stats.Failing, c.failure)
		}
	}
	return stats
}
