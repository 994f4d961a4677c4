//go:build unix

package faultrun

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/subscriber/subscriber/recipe"
)

func (c *checker) checkOrder(j job) {
	c.verdict.runs++
	c.checkRun(j, orderSteps, recipe.Dead)
	for _, child := range j.Items {
		c.verdict.children++
		c.countDead(child)
		c.checkRun(child, itemSteps, recipe.Cancelled)
		for _, resumed := range c.calls[place{j.Key, resumeStep}] {
			if !c.mayHaveEnded(child, resumed.began) {
				c.verdict.add(wrongResume, "%s resumed before %s had ended", j.Key, child.Key)
			}
		}
	}
}

func (c *checker) mayHaveEnded(child job, at time.Time) bool {
	if !child.Fate.dead() {
		return succeededBy(c.calls[place{child.Key, packStep}], at)
	}
	cancelled := c.mail.cancelled[child.Key]
	return !cancelled.IsZero() && !cancelled.After(at)
}

// checkRun checks an order or one of its items.
func (c *checker) checkRun(j job, steps []string, ifDead recipe.State) {
	want, passed := recipe.Done, len(steps)
	if j.Fate.dead() {
		want, passed = ifDead, slices.IndexFunc(steps, isFateful)
	}
	for _, step := range steps[min(passed+1, len(steps)):] {
		if len(c.calls[place{j.Key, step}]) > 0 {
			c.verdict.add(wrongOutcome, "%s went on to %s after its rejection", j.Key, step)
		}
	}
	c.countExtraSteps(j, steps)
	c.verdict.checkSequence(ranAgain, c.callsAt(j.Key, steps))

	checkpoints := c.checkpointsOf(j)
	for i, step := range steps {
		for _, call := range c.calls[place{j.Key, step}] {
			checkpoints.check(steps[:i], call.saw, "step "+step)
		}
	}
	for _, a := range c.mail.answers[j.Key] {
		var got reply
		if a.status == "success" && json.Unmarshal(a.body, &got) == nil { // checkMail reports the others
			checkpoints.check(steps, got.Data, "its response")
		}
	}
	if data, ok := c.finalData(j, want); ok {
		checkpoints.check(steps[:passed], data, "the store")
	}
}

func (c *checker) countExtraSteps(j job, steps []string) {
	for _, step := range steps {
		planned := 1
		if isFateful(step) && j.Fate == flaky {
			planned = 2
		}
		c.verdict.extraSteps += max(len(c.calls[place{j.Key, step}])-planned, 0)
	}
}

// finalData returns the data that the store has of a run, if that is there once and in the wanted state.
func (c *checker) finalData(j job, want recipe.State) (data []entry, ok bool) {
	states := c.states[j.Key]
	delete(c.states, j.Key)
	if len(states) != 1 {
		c.verdict.add(notEnded, "%s has %d runs in the store", j.Key, len(states))
		return nil, false
	}
	status := states[0]
	var final reply
	err := json.Unmarshal(status.Message, &final)
	switch {
	case !status.State.Ended():
		c.verdict.add(notEnded, "%s is %s at %s, due %v, waiting for %+v: %s", j.Key, status.State, status.Step, status.Due, status.Wait, status.Cause)
	case status.State != want || err != nil:
		c.verdict.add(wrongOutcome, "%s (%s) is %s, not %s: %s", j.Key, j.Fate, status.State, want, status.Cause)
	default:
		return final.Data, true
	}
	return nil, false
}

// checkpoints has the call of each step that a run's data has first shown. All who read the data must see the same.
type checkpoints struct {
	checker *checker
	job     job
	calls   map[string]int
}

func (c *checker) checkpointsOf(j job) checkpoints { return checkpoints{c, j, map[string]int{}} }

// check wants one successful call of each step that was passed, and after the fan-out one join with the right count.
func (p checkpoints) check(passed []string, got []entry, where string) {
	for _, e := range got {
		signed := func(c *call) bool { return c.id == e.ID && c.succeeded }
		if p.calls[e.Type] == 0 && slices.ContainsFunc(p.checker.calls[place{p.job.Key, e.Type}], signed) {
			p.calls[e.Type] = e.ID
		}
	}
	var want []entry
	for _, step := range passed {
		want = append(want, entry{Type: step, ID: p.calls[step]})
		if step == fanStep {
			done := slices.DeleteFunc(slices.Clone(p.job.Items), func(child job) bool { return child.Fate.dead() })
			want = append(want, entry{Type: joinEntry, ID: len(done)})
		}
	}
	got = slices.DeleteFunc(slices.Clone(got), func(e entry) bool { return e.Type == signalEntry }) // checkSignal has those
	if slices.Equal(got, want) {
		return
	}
	broken := ranAgain
	if !slices.Equal(ofType(got, joinEntry), ofType(want, joinEntry)) {
		broken = wrongResume
	}
	p.checker.verdict.add(broken, "%s: %s has the data %v, want %v", p.job.Key, where, got, want)
}

func ofType(data []entry, entryType string) []entry {
	return slices.DeleteFunc(slices.Clone(data), func(e entry) bool { return e.Type != entryType })
}

// checkBooking takes the end that a booking must come to from what its signal and its cancel were told.
func (c *checker) checkBooking(j job) {
	told := c.mail.told[j.Key]
	want := recipe.Failed
	switch {
	case told.cancel == accepted:
		want = recipe.Cancelled
	case told.signal == accepted && !j.Fate.dead():
		want = recipe.Done
	}
	c.verdict.bookings++
	c.verdict.endings[want]++
	c.verdict.signals[told.signal]++
	c.countExtraSteps(j, bookingCalls)
	c.verdict.checkSequence(ranAgain, c.callsAt(j.Key, bookingSteps))

	checkpoints := c.checkpointsOf(j)
	for i, step := range bookingSteps {
		for _, call := range c.calls[place{j.Key, step}] {
			checkpoints.check(bookingSteps[:i], call.saw, "step "+step)
		}
	}
	data, ok := c.finalData(j, want)
	if ok && want == recipe.Done {
		checkpoints.check(bookingSteps, data, "the store")
	}
	c.checkSignal(j, told, data)
	c.checkUndos(j, want)
}

func (c *checker) checkSignal(j job, told answers, final []entry) {
	shipped := c.calls[place{j.Key, shipStep}]
	if told.signal == refused && len(shipped)+len(ofType(final, signalEntry)) > 0 {
		c.verdict.add(signalTaken, "%s went on past its wait", j.Key)
	}
	if told.signal != accepted {
		return
	}
	if len(shipped) == 0 && told.cancel != accepted {
		c.verdict.add(signalLost, "%s never went on past its wait", j.Key)
	}
	if told.repeat != accepted {
		c.verdict.add(signalLost, "%s refused a repeat of the signal", j.Key)
	}
	for _, call := range shipped {
		if got := ofType(call.saw, signalEntry); !slices.Equal(got, []entry{{Type: signalEntry, Value: firstValue}}) {
			c.verdict.add(signalLost, "%s went on with %v", j.Key, got)
		}
	}
}

// checkUndos allows the undo of a step that has no call, since a worker may have died just before making one.
func (c *checker) checkUndos(j job, end recipe.State) {
	var undos []*call // those of the steps before the one in hand
	for _, step := range bookingSteps {
		own := c.calls[place{j.Key, undoOf(step)}]
		tried := len(c.calls[place{j.Key, step}]) > 0
		switch {
		case end == recipe.Done && len(own) > 0:
			c.verdict.add(doneUndone, "%s undid %s", j.Key, step)
		case end == recipe.Done || !tried:
		case !succeededBy(own, time.Now()):
			c.verdict.add(notUndone, "%s is %s, and did not undo %s", j.Key, end, step)
		case len(undos) > 0 && !succeededBy(own, slices.MinFunc(undos, byBeginning).began):
			c.verdict.add(undoOrder, "%s undid an earlier step before %s", j.Key, step)
		}
		undos = append(undos, own...)
	}
	c.verdict.undos += len(undos)
	if len(undos) > 0 {
		steps := slices.Concat(c.callsAt(j.Key, bookingSteps)...)
		c.verdict.checkSequence(undoOrder, append([][]*call{steps}, c.callsAt(j.Key, bookingCalls[len(bookingSteps):])...))
	}
}

// checkTicks wants one run for each time that the schedule has fired at.
func (c *checker) checkTicks() {
	runs := map[string][]string{}
	for _, call := range c.all {
		if _, tick, ok := strings.Cut(call.run, "@"); ok && !slices.Contains(runs[tick], call.run) {
			runs[tick] = append(runs[tick], call.run)
		}
	}
	c.verdict.ticks = len(runs)
	for tick, ids := range runs {
		if len(ids) > 1 {
			c.verdict.add(tickTwice, "%s has the runs %v", tick, ids)
		}
		// A run that was made anew under the same ID would begin again, and have other data.
		c.verdict.checkSequence(tickTwice, c.callsAt(ids[0], tickSteps))
		checkpoints := c.checkpointsOf(job{Key: ids[0]})
		for _, call := range c.calls[place{ids[0], tickSteps[1]}] {
			checkpoints.check(tickSteps[:1], call.saw, "step "+tickSteps[1])
		}
	}
}
