package recipe

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // a container often has no zones of its own

	cron "github.com/netresearch/go-cron"

	"github.com/subscriber/subscriber/internal/text"
)

// ticks returns the first tick after a time, in UTC, or the zero time if there is none.
type ticks func(after time.Time) time.Time

// CheckCron reports a line that [Schedule.Cron] cannot be.
func CheckCron(line string) error {
	_, err := parseTicks(line, "")
	return err
}

// CheckZone reports a name that [Schedule.TimeZone] cannot be.
func CheckZone(name string) error {
	_, err := loadZone(name)
	return err
}

func loadZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || name == "Local" { // which would differ between the processes
		return nil, fmt.Errorf(`%.80q is not a time zone such as "Europe/Stockholm" or "UTC"`, name)
	}
	return zone, nil
}

func parseTicks(line, zoneName string) (ticks, error) {
	zone, err := loadZone(zoneName)
	if err != nil {
		return nil, err
	}
	line = strings.TrimSpace(line)
	if interval, ok := strings.CutPrefix(line, "@every "); ok {
		return parseEvery(strings.TrimSpace(interval))
	}
	if strings.Contains(line, "TZ=") {
		return nil, errors.New("a cron line cannot have a zone; give it as the time zone")
	}
	parsed, err := cron.ParseStandard(line)
	spec, ok := parsed.(*cron.SpecSchedule)
	if err != nil || !ok {
		return nil, fmt.Errorf(`%.80q is not five fields such as "0 3 * * *", "@daily" or "@every 90s": %w`, line, err)
	}
	own := *spec // the parser may keep what it returns
	own.Location = zone
	own.DowOrDom = true     // as in cron, a day of the month and a day of the week each match by themselves
	own.MaxSearchYears = 10 // 29 February can be eight years away
	next := func(after time.Time) time.Time { return own.Next(after.In(zone)).UTC() }
	if next(time.Now()).IsZero() {
		return nil, fmt.Errorf("%.80q never comes", line)
	}
	return skippingRepeats(next, zone, own.Hour), nil
}

// skippingRepeats drops the second of two ticks at one time of day, when the clocks go
// back. A line for every hour keeps both, or it would fall silent for an hour.
func skippingRepeats(next ticks, zone *time.Location, hours uint64) ticks {
	const everyHour = 1<<24 - 1
	if hours&everyHour == everyHour {
		return next
	}
	return func(after time.Time) time.Time {
		tick := next(after)
		for !tick.IsZero() && isRepeated(tick.In(zone)) {
			tick = next(tick)
		}
		return tick
	}
}

// isRepeated reports whether the clocks have shown this time before.
func isRepeated(t time.Time) bool {
	change, _ := t.ZoneBounds()
	_, offset := t.Zone()
	_, offsetBefore := change.Add(-time.Second).Zone()
	return !change.IsZero() && t.Sub(change) < time.Duration(offsetBefore-offset)*time.Second
}

func parseEvery(interval string) (ticks, error) {
	every, err := text.ParseDuration(interval)
	if err != nil || every < time.Second || every%time.Second != 0 {
		return nil, fmt.Errorf(`@every needs a duration in whole seconds, such as "90s", and not %.40q`, interval)
	}
	seconds := int64(every / time.Second)
	return func(after time.Time) time.Time { return time.Unix((after.Unix()/seconds+1)*seconds, 0).UTC() }, nil
}

// latest returns the last tick from one that is known up to a time. It looks
// back from there, so that a long downtime costs no more than a short one.
func (next ticks) latest(known, until time.Time) time.Time {
	for back := time.Second; until.Add(-back).After(known); back *= 2 {
		if tick := next(until.Add(-back)); !tick.IsZero() && !tick.After(until) {
			known = tick
			break
		}
	}
	for tick := next(known); !tick.IsZero() && !tick.After(until); tick = next(known) {
		known = tick
	}
	return known
}
