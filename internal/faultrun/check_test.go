//go:build unix

package faultrun

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/recipe"
)

// A place is a step of a job, or its handler if the step is "".
type place struct{ key, step string }

// A checker compares what the jobs were meant to come to with the record.
type checker struct {
	*verdict
	mail    *mailbox
	begins  map[place][]event
	ends    map[place][]event
	letters map[string]int             // in the store
	states  map[string][]recipe.Status // in the store
}

func (r *rig) judge() *verdict {
	c := checker{
		verdict: &verdict{violations: map[rule][]string{}}, mail: &r.mail,
		begins: map[place][]event{}, ends: map[place][]event{}, letters: map[string]int{}, states: map[string][]recipe.Status{},
	}
	var holds []*hold
	for _, p := range r.processes {
		holds = append(holds, c.holds(r.events(p))...)
		for _, e := range r.events(p) {
			switch at := (place{e.Key, e.Step}); e.Kind {
			case began:
				c.begins[at] = append(c.begins[at], e)
			case ended:
				c.ends[at] = append(c.ends[at], e)
			}
		}
	}
	c.checkConcurrency(holds)
	c.checkRate(holds, r.setup.Rate)

	for letter, err := range (subscriber.DeadLetters{Store: r.database}).All(r.ctx, "", nil) {
		r.ok(err)
		c.letters[keyOf(letter.Body)]++
	}
	for status, err := range r.engine.List(r.ctx, recipe.Filter{}) {
		r.ok(err)
		key := keyOf(status.Message)
		c.states[key] = append(c.states[key], status)
	}

	r.mail.mu.Lock()
	defer r.mail.mu.Unlock()
	for _, j := range r.jobs {
		if c.checkMail(j); j.run {
			c.checkOrder(j)
		} else {
			c.checkMessage(j)
		}
	}
	for key := range c.states {
		c.add(wrongOutcome, "nobody started the run with the key %q", key)
	}
	return c.verdict
}

func (c checker) checkMail(j job) {
	answers, dead := c.mail.answers[j.Key], c.mail.dead[j.Key]
	if !c.mail.complete(j) {
		c.add(unanswered, "%s (%s, by RabbitMQ: %t) has %d responses and %d dead letters", j.Key, j.Fate, j.rabbit, len(answers), dead)
	}
	if c.countDead(j); len(answers) > 0 {
		c.extraAnswers += len(answers) - 1
		c.waits = append(c.waits, answers[0].at.Sub(c.mail.sent[j.Key]))
	}
	for _, a := range answers {
		var got reply
		switch {
		case j.Fate.dead() && a.status == "error":
		case j.Fate.dead() || a.status != "success" || json.Unmarshal(a.body, &got) != nil || got.Key != j.Key:
			c.add(wrongOutcome, "%s (%s) was answered with %s: %s", j.Key, j.Fate, a.status, a.body)
		case j.run:
			c.checkData(j, orderSteps, got.Data, "its response")
		}
	}
}

func (c checker) countDead(j job) {
	n := c.mail.dead[j.Key]
	if n == 0 {
		return
	}
	c.deadLetters, c.extraDeadLetters = c.deadLetters+1, c.extraDeadLetters+n-1
	if !j.Fate.dead() {
		c.add(wrongOutcome, "%s (%s) is a dead letter", j.Key, j.Fate)
	}
}

func (c checker) checkMessage(j job) {
	c.messages++
	calls, planned := len(c.begins[place{j.Key, ""}]), map[fate]int{succeeds: 1, rejected: 1, flaky: 2, exhausted: 3}[j.Fate]
	c.extraHandlings += max(calls-planned, 0)
	switch kept := c.letters[j.Key] > 0; {
	case j.Fate.dead() && !kept:
		c.add(unanswered, "%s (%s) is not among the store's dead letters", j.Key, j.Fate)
	case !j.Fate.dead() && kept:
		c.add(wrongOutcome, "%s (%s) is among the store's dead letters", j.Key, j.Fate)
	case !j.Fate.dead() && len(c.mail.answers[j.Key]) > 0 && len(c.ends[place{j.Key, ""}]) == 0:
		c.add(wrongOutcome, "%s was answered, and no handler finished it", j.Key)
	}
}

func (c checker) checkOrder(j job) {
	c.runs++
	c.checkRun(j, orderSteps, recipe.Dead)
	for _, child := range j.Items {
		c.children++
		c.countDead(child)
		c.checkRun(child, itemSteps, recipe.Cancelled)
		end := c.endOf(child)
		for _, resumed := range c.begins[place{j.Key, resumeStep}] {
			if end.IsZero() || resumed.At.Before(end) {
				c.add(wrongResume, "%s resumed before %s had ended", j.Key, child.Key)
			}
		}
	}
}

// endOf returns a time before which a child cannot have ended, or zero if it never did.
func (c checker) endOf(child job) time.Time {
	if child.Fate.dead() {
		return c.mail.cancelled[child.Key]
	}
	last := place{child.Key, packStep}
	for _, e := range c.ends[last] {
		if e.Attempt == c.lastAttempt(last) {
			return e.At
		}
	}
	return time.Time{}
}

func (c checker) lastAttempt(at place) (last int) {
	for _, e := range c.begins[at] {
		last = max(last, e.Attempt)
	}
	return last
}

// checkRun needs no clock. Each claim counts an attempt and fences off the one
// before, so a number begins once, and only the highest can be checkpointed.
func (c checker) checkRun(j job, steps []string, ifDead recipe.State) {
	want, passed := recipe.Done, len(steps)
	for i, step := range steps {
		begins, planned := c.begins[place{j.Key, step}], 1
		if fateful := step == payStep || step == packStep; fateful && j.Fate == flaky {
			planned = 2
		} else if fateful && j.Fate.dead() {
			want, passed = ifDead, i
		}
		if i > passed && len(begins) > 0 {
			c.add(wrongOutcome, "%s went on to %s after its rejection", j.Key, step)
		}
		c.extraSteps += max(len(begins)-planned, 0)
		seen := map[int]bool{}
		for _, e := range begins {
			if seen[e.Attempt] {
				c.add(ranAgain, "%s began attempt %d at %s twice", j.Key, e.Attempt, step)
			}
			seen[e.Attempt] = true
			c.checkData(j, steps[:i], e.Saw, "step "+step)
		}
	}

	states := c.states[j.Key]
	delete(c.states, j.Key)
	var final reply
	switch {
	case len(states) != 1:
		c.add(notEnded, "%s has %d runs in the store", j.Key, len(states))
	case !states[0].State.Ended():
		c.add(notEnded, "%s is %s at %s, due %v: %s", j.Key, states[0].State, states[0].Step, states[0].Due, states[0].Cause)
	case states[0].State != want || json.Unmarshal(states[0].Message, &final) != nil:
		c.add(wrongOutcome, "%s (%s) is %s: %s", j.Key, j.Fate, states[0].State, states[0].Cause)
	default:
		c.checkData(j, steps[:passed], final.Data, "the store")
	}
}

// checkData wants the last attempt of each step that was passed, and after the fan-out one join with the right count.
func (c checker) checkData(j job, passed []string, got []entry, where string) {
	var want []entry
	for _, step := range passed {
		if want = append(want, entry{step, c.lastAttempt(place{j.Key, step})}); step == fanStep {
			done := slices.DeleteFunc(slices.Clone(j.Items), func(child job) bool { return child.Fate.dead() })
			want = append(want, entry{joinEntry, len(done)})
		}
	}
	if slices.Equal(got, want) {
		return
	}
	joins := func(data []entry) []entry {
		return slices.DeleteFunc(slices.Clone(data), func(e entry) bool { return e.Type != joinEntry })
	}
	broken := ranAgain
	if !slices.Equal(joins(got), joins(want)) {
		broken = wrongResume
	}
	c.add(broken, "%s: %s has the data %v, want %v", j.Key, where, got, want)
}
