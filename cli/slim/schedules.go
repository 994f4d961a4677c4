package slim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/recipe"
)

const maxCount = 10_000

// upcoming is a schedule with its next times.
type upcoming struct {
	Name     string      `json:"name"`
	Recipe   string      `json:"recipe"`
	Cron     string      `json:"cron"`
	TimeZone string      `json:"time_zone"`
	Next     []time.Time `json:"next"` // in UTC, as in the IDs of its runs
}

func (in *invocation) schedulesList(ctx context.Context) (err error) {
	if in.flags.count < 1 || in.flags.count > maxCount {
		return usagef("--count must be from 1 to %d", maxCount)
	}
	from := time.Now()
	if in.flags.from != "" {
		from, err = time.Parse(time.RFC3339, in.flags.from)
		if err != nil {
			return usagef("--from %q is not a time in RFC 3339, with its zone, such as 2030-01-31T09:00:00Z", in.flags.from)
		}
	}
	if err := in.load(ctx, nil, slices.Concat(serving, backEndKeys, actions, []string{"handlers"})...); err != nil {
		return err
	}
	all := []upcoming{}
	for _, s := range in.config.Schedules {
		u, err := nextTimes(s, from, in.flags.count)
		if err != nil {
			return fmt.Errorf("%s: %w", s.At, err)
		}
		all = append(all, u)
	}
	if in.flags.json {
		return in.printJSON(all)
	}
	if len(all) == 0 {
		in.notef("There are none.")
		return nil
	}
	return in.printSchedules(all)
}

func nextTimes(s config.Schedule, after time.Time, count int) (upcoming, error) {
	u := upcoming{Name: s.Name, Recipe: s.Recipe, Cron: s.Cron, TimeZone: cmp.Or(s.TimeZone, "UTC")}
	schedule := recipe.Schedule{Name: s.Name, Cron: s.Cron, TimeZone: s.TimeZone, Recipe: s.Recipe}
	for range count {
		next, err := schedule.Next(after)
		if err != nil {
			return u, err
		}
		u.Next = append(u.Next, next.UTC())
		after = next
	}
	return u, nil
}

// printSchedules shows each time in its schedule's own zone.
func (in *invocation) printSchedules(all []upcoming) error {
	t := text.NewTable(in.app.Stdout)
	t.Row("NAME", "RECIPE", "CRON", "ZONE", "NEXT")
	for _, u := range all {
		zone, err := time.LoadLocation(u.TimeZone)
		if err != nil {
			return err
		}
		cells := []string{u.Name, u.Recipe, u.Cron, u.TimeZone}
		for _, next := range u.Next {
			t.Row(append(cells, next.In(zone).Format(time.RFC3339))...)
			cells = []string{" ", " ", " ", " "}
		}
	}
	return t.Flush()
}
