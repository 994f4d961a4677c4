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
		return nil, notCron(line, err)
	}
	own := *spec            // the parser may keep what it returns
	own.DowOrDom = true     // as in cron, a day of the month and a day of the week each match by themselves
	own.MaxSearchYears = 10 // 29 February can be eight years away
	own.Location = time.UTC
	if own.Next(time.Now()).IsZero() {
		return nil, fmt.Errorf("%.80q never comes", line)
	}
	// A line for every hour follows the real hours, or it would fall silent for one when the clocks go back.
	const everyHour = 1<<24 - 1
	if own.Hour&everyHour == everyHour {
		own.Location = zone
		return func(after time.Time) time.Time { return own.Next(after.In(zone)).UTC() }, nil
	}
	return byTheClock(own.Next, zone), nil
}

// notCron explains a line that the parser has refused, or has taken for a schedule without times.
func notCron(line string, cause error) error {
	fault := fmt.Errorf(`%.80q is not five fields such as "0 3 * * *", "@daily" or "@every 90s"`, line)
	switch {
	case cause == nil:
		return fault
	case strings.Contains(cause.Error(), "option"): // it names one of the parser's own, which no user can set
		return fmt.Errorf("%w: L, W and # are not supported", fault)
	}
	return fmt.Errorf("%w: %w", fault, cause)
}

// byTheClock makes ticks of the times that a zone's clocks show, which next takes and gives as if they were UTC.
func byTheClock(next ticks, zone *time.Location) ticks {
	return func(after time.Time) time.Time {
		for shown := next(after.UTC().Add(offsetAt(after, zone))); !shown.IsZero(); shown = next(shown) {
			if tick := whenShown(shown, zone); tick.After(after) {
				return tick
			}
		}
		return time.Time{}
	}
}

// whenShown returns when the clocks first show a time, or the end of the gap if they skip it.
func whenShown(shown time.Time, zone *time.Location) time.Time {
	const day = 24 * time.Hour
	before, after := offsetAt(shown.Add(-day), zone), offsetAt(shown.Add(day), zone)
	for _, offset := range [...]time.Duration{before, after} {
		if t := shown.Add(-offset); offsetAt(t, zone) == offset {
			return t
		}
	}
	change, _ := shown.Add(-before).In(zone).ZoneBounds()
	return change.UTC()
}

func offsetAt(t time.Time, zone *time.Location) time.Duration {
	_, seconds := t.In(zone).Zone()
	return time.Duration(seconds) * time.Second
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
