package recipe_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

// ticking runs an engine with the schedule "s", whose step notes the tick's day and time.
func (r *rig) ticking(cron string, f func(context.Context, *run) error) (stop func()) {
	r.Engine = r.newEngine()
	r.Schedule(recipe.Schedule{Name: "s", Cron: cron, Recipe: "r", Input: input{1}})
	return r.work(recipe.New("r", recipe.Step("a", func(ctx context.Context, run *run) error {
		r.note(strings.TrimSuffix(strings.TrimPrefix(run.ID, "s@2000-01-"), ":00Z"))
		if f != nil {
			return f(ctx, run)
		}
		return nil
	}).Timeout(time.Hour)))
}

func TestReplicasFireEachTickOnce(t *testing.T) {
	bubble(t, func(r *rig) {
		time.Sleep(time.Second) // a new schedule has missed no tick
		for range 3 {
			r.ticking("@every 2m", nil)
		}
		time.Sleep(7 * time.Minute)
		r.wantCalls("01T00:02 01T00:04 01T00:06")
		r.done("s@2000-01-01T00:04:00Z", `{"N":1,"data":[]}`)
	})
}

func TestRestartsLoseNoTickAndDowntimeRunsOnlyTheLatest(t *testing.T) {
	bubble(t, func(r *rig) {
		briefly := func(cron string, thenDown time.Duration) {
			stop := r.ticking(cron, nil)
			time.Sleep(time.Minute)
			stop()
			time.Sleep(thenDown)
		}
		for range 8 { // it is never up at the tick itself
			briefly("0 3 * * MON", 11*time.Hour)
		}
		r.wantCalls("03T03:00")
		briefly("0 3 * * MON", 22*24*time.Hour)
		briefly("0 3 * * MON", 0)
		r.wantCalls("03T03:00 24T03:00")
		briefly("0 4 * * MON", 0) // a changed schedule has missed none either
		r.wantCalls("03T03:00 24T03:00")
	})
}

func TestATickIsSkippedWhileTheOneBeforeRunsButNotWhileItIsDead(t *testing.T) {
	bubble(t, func(r *rig) {
		r.ticking("* * * * *", func(_ context.Context, run *run) error {
			if strings.Contains(run.ID, "00:01") {
				time.Sleep(150 * time.Second)
			}
			return subscriber.Reject(nil)
		})
		time.Sleep(3*time.Minute + time.Second)
		schedules, err := r.Schedules(r.Context())
		expect.NoError(r.T, err)
		expect.Equal(r.T, "overdue", schedules[0].Overdue, time.Minute+time.Second)
		time.Sleep(2 * time.Minute)
		expect.NoError(r.T, r.Pause(r.Context(), "s"))
		time.Sleep(2 * time.Minute)
		expect.NoError(r.T, r.Resume(r.Context(), "s"))
		time.Sleep(time.Minute)
		r.wantCalls("01T00:01 01T00:04 01T00:05 01T00:07 01T00:08")
	})
}

// alarm calls Work when it rings, as a push to a worker that scales to zero does.
type alarm struct {
	rig  *rig
	work func()
}

func (a alarm) Schedule(_ context.Context, after time.Duration) error {
	timer := time.AfterFunc(after, a.work)
	a.rig.Cleanup(func() { timer.Stop() })
	return nil
}

func TestSchedulesAndSleepsWorkWithAnAlarm(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Alarm = alarm{r, func() { expect.NoError(r.T, r.Work(r.Context())) }}
		r.Add(recipe.New("r", recipe.Sleep("nap", 10*time.Minute), r.step("a", nil)))
		r.Schedule(recipe.Schedule{Name: "s", Cron: "@hourly", Recipe: "r"})
		expect.NoError(r.T, r.Arm(r.Context()))
		time.Sleep(2*time.Hour + 30*time.Minute)
		r.wantCalls("a a")
	})
}

func TestTicks(t *testing.T) {
	for _, test := range []struct{ cron, zone, after, want string }{
		{"30 2 * * *", "Europe/Stockholm", "2027-03-27T00:00:00Z", "03-27T01:30 03-28T01:00 03-29T00:30"}, // skipped, so right after the gap
		{"30 2 * * *", "Europe/Stockholm", "2027-10-30T00:00:00Z", "10-30T00:30 10-31T00:30 11-01T01:30"}, // repeated, so the first time
		{"30 2 * * *", "Europe/Stockholm", "2027-10-31T01:10:00Z", "11-01T01:30 11-02T01:30 11-03T01:30"},
		{"30 1 * * *", "America/New_York", "2027-11-06T00:00:00Z", "11-06T05:30 11-07T05:30 11-08T06:30"},
		{"0,30 2 * * *", "Europe/Stockholm", "2027-10-30T23:00:00Z", "10-31T00:00 10-31T00:30 11-01T01:00"},
		{"0 0 13 * FRI", "", "2027-01-05T00:00:00Z", "01-08T00:00 01-13T00:00 01-15T00:00"},
		{"@every 90m", "Asia/Tokyo", "2027-01-05T00:10:00Z", "01-05T01:30 01-05T03:00 01-05T04:30"},
		{"@daily", "Asia/Tokyo", "2027-01-05T00:00:00Z", "01-05T15:00 01-06T15:00 01-07T15:00"},
	} {
		at, err := time.Parse(time.RFC3339, test.after)
		expect.NoError(t, err)
		var got []string
		for range 3 {
			at, err = recipe.Schedule{Cron: test.cron, TimeZone: test.zone}.Next(at)
			expect.NoError(t, err)
			got = append(got, at.UTC().Format("01-02T15:04"))
		}
		expect.Equal(t, test.cron+" after "+test.after, strings.Join(got, " "), test.want)
	}
}

func TestFaultySchedulesAreRefused(t *testing.T) {
	good := recipe.Schedule{Name: "s", Cron: "@daily", Recipe: "r"}
	for cause, change := range map[string]func(*recipe.Schedule){
		`"@every 90s"`:  func(s *recipe.Schedule) { s.Cron = "@manual" },
		"L, W and #":    func(s *recipe.Schedule) { s.Cron = "0 0 L * *" },
		"five fields":   func(s *recipe.Schedule) { s.Cron = "0 0 0 * * *" },
		"never comes":   func(s *recipe.Schedule) { s.Cron = "0 0 30 2 *" },
		"whole seconds": func(s *recipe.Schedule) { s.Cron = "@every 10ms" },
		"time zone":     func(s *recipe.Schedule) { s.TimeZone = "Mars/Olympus" },
		"is unknown":    func(s *recipe.Schedule) { s.Recipe = "other" },
		"JSON object":   func(s *recipe.Schedule) { s.Input = 3 },
		"from 0 to 9":   func(s *recipe.Schedule) { s.Input = input{N: 10} },
		"duplicate":     func(s *recipe.Schedule) { s.Name = good.Name },
	} {
		schedules := slices.Repeat([]recipe.Schedule{good}, 2)
		schedules[1].Name = "second"
		change(&schedules[1])
		e := recipe.NewEngine(new(store.Memory))
		e.Add(recipe.Of[input]("r", printing("a", "")).Priority(func(in input) int { return in.N }).Recipe)
		e.Schedule(schedules...)
		expect.Fails(t, e.Validate(), cause)
	}
}
