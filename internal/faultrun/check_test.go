//go:build unix

package faultrun

import (
	"encoding/json"
	"slices"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/recipe"
)

// A checker compares what the jobs were meant to come to with the record.
type checker struct {
	verdict *verdict
	mail    *mailbox
	all     []*call
	calls   map[place][]*call
	letters map[string]int             // in the store
	states  map[string][]recipe.Status // in the store
}

func (r *rig) judge() *verdict {
	c := &checker{
		verdict: &verdict{violations: map[rule][]string{}, endings: map[recipe.State]int{}, signals: map[consent]int{}}, mail: &r.mail,
		calls: map[place][]*call{}, letters: map[string]int{}, states: map[string][]recipe.Status{},
	}
	var claims []event
	reloads := map[*process][]event{}
	for _, p := range r.processes {
		c.all = append(c.all, callsOf(p, r.events(p))...)
		claims = append(claims, r.eventsOf(p, claimed)...)
		reloads[p] = r.eventsOf(p, reloaded)
		c.verdict.lostReplies += len(r.eventsOf(p, lost))
	}
	slices.SortFunc(c.all, byBeginning)
	for _, call := range c.all {
		c.calls[call.place] = append(c.calls[call.place], call)
	}
	c.verdict.lostReplies += int(r.lostReplies.Load())
	r.readStore(c)

	r.mail.mu.Lock()
	defer r.mail.mu.Unlock()
	for _, j := range r.jobs {
		c.checkMail(j)
		switch j.kind {
		case message:
			c.checkMessage(j)
		case order:
			c.checkOrder(j)
		case booking:
			c.checkBooking(j)
		}
	}
	for key := range c.states {
		c.verdict.add(wrongOutcome, "nobody started the run with the key %q", key)
	}
	c.checkLimits(claims, r.setup.Rate)
	c.checkLines(r.jobs)
	c.checkTicks()
	c.checkReloads(reloads, r.reloadBaits)
	c.checkWitnesses()
	return c.verdict
}

func (r *rig) readStore(c *checker) {
	for letter, err := range (subscriber.DeadLetters{Store: r.database}).All(r.ctx, "", nil) {
		r.ok(err)
		c.letters[keyOf(letter.Body)]++
	}
	for status, err := range r.engine.List(r.ctx, recipe.Filter{}) {
		r.ok(err)
		if status.Recipe != tickRecipe {
			key := keyOf(status.Message)
			c.states[key] = append(c.states[key], status)
		}
	}
}

func (c *checker) checkMail(j job) {
	answers := c.mail.answers[j.Key]
	if !c.mail.complete(j) {
		c.verdict.add(unanswered, "%s (%s, by %s) has %d responses and %d dead letters", j.Key, j.Fate, j.via, len(answers), c.mail.dead[j.Key])
	}
	c.countDead(j)
	if len(answers) > 0 {
		c.verdict.extraAnswers += len(answers) - 1
		c.verdict.waits = append(c.verdict.waits, answers[0].at.Sub(c.mail.sent[j.Key]))
	}
	for _, a := range answers {
		if j.Fate.dead() && a.status == "error" {
			continue
		}
		var got reply
		err := json.Unmarshal(a.body, &got)
		if j.Fate.dead() || a.status != "success" || err != nil || got.Key != j.Key {
			c.verdict.add(wrongOutcome, "%s (%s) was answered with %s: %s", j.Key, j.Fate, a.status, a.body)
		}
	}
}

func (c *checker) countDead(j job) {
	n := c.mail.dead[j.Key]
	if n == 0 {
		return
	}
	c.verdict.deadLetters++
	c.verdict.extraDeadLetters += n - 1
	if !j.Fate.dead() || j.kind == booking {
		c.verdict.add(wrongOutcome, "%s (%s) is a dead letter", j.Key, j.Fate)
	}
}

func (c *checker) checkMessage(j job) {
	c.verdict.messages++
	calls := c.calls[place{j.Key, ""}]
	planned := map[fate]int{succeeds: 1, rejected: 1, flaky: 2, exhausted: 3}[j.Fate]
	c.verdict.extraHandlings += max(len(calls)-planned, 0)
	kept := c.letters[j.Key] > 0
	answers := c.mail.answers[j.Key]
	switch {
	case j.Fate.dead() && !kept:
		c.verdict.add(unanswered, "%s (%s) is not among the store's dead letters", j.Key, j.Fate)
	case !j.Fate.dead() && kept:
		c.verdict.add(wrongOutcome, "%s (%s) is among the store's dead letters", j.Key, j.Fate)
	case !j.Fate.dead() && len(answers) > 0 && !succeededBy(calls, answers[0].at):
		c.verdict.add(wrongOutcome, "%s was answered, and no handler had finished it", j.Key)
	}
}

// checkLines checks the order of the messages and the runs that have one key. Jobs are in the order of their sends.
func (c *checker) checkLines(jobs []job) {
	lines := map[string][]job{}
	for _, j := range jobs {
		if j.Line != "" {
			lines[j.Line] = append(lines[j.Line], j)
		}
	}
	for _, line := range lines {
		disorder, overlap, steps := runsOutOfOrder, runsAtOnce, bookingCalls
		if line[0].kind == message {
			disorder, overlap, steps = messagesOutOfOrder, messagesAtOnce, []string{""}
			c.verdict.keyedMessages += len(line)
			c.checkNonePassed(line)
		}
		var groups [][]*call
		for _, j := range line {
			groups = append(groups, slices.Concat(c.callsAt(j.Key, steps)...))
		}
		c.verdict.checkSequence(disorder, groups)
		c.verdict.checkAtOnce(overlap, slices.Concat(groups...), 1)
	}
}

// checkNonePassed wants each message of a key to have had its outcome before the next begins, whatever the leases.
func (c *checker) checkNonePassed(line []job) {
	for i, j := range line[1:] {
		before := line[i]
		for _, next := range c.calls[place{j.Key, ""}] {
			settles := func(c *call) bool {
				return !c.ended.IsZero() && !c.ended.After(next.began) && (c.succeeded || before.Fate.dead())
			}
			if !slices.ContainsFunc(c.calls[place{before.Key, ""}], settles) {
				c.verdict.add(messagesOutOfOrder, "%s began before %s had its outcome", j.Key, before.Key)
			}
		}
	}
}

func (c *checker) callsAt(key string, steps []string) (groups [][]*call) {
	for _, step := range steps {
		groups = append(groups, c.calls[place{key, step}])
	}
	return groups
}

// checkReloads wants the handlers that a reload has replaced to get no message that was sent after it,
// and the calls that were in hand to be left to finish.
func (c *checker) checkReloads(reloads map[*process][]event, baits []job) {
	for _, call := range c.all {
		// A process's first handlers are generation 0, so this is the reload that replaced the call's.
		later := reloads[call.process][min(call.generation, len(reloads[call.process])):]
		if call.place.step == "" && len(later) > 0 && later[0].At.Before(c.mail.offered[call.place.key]) {
			c.verdict.add(staleHandler, "%s was sent after reload %d of %s", call.place.key, call.generation+1, call.process.name)
		}
	}
	for _, bait := range baits {
		for _, call := range c.calls[place{bait.Key, bait.GateAt}] {
			if call.cutShort != "" {
				c.verdict.add(cutShort, "%v: %s", call.place, call.cutShort)
			}
		}
	}
}

// checkWitnesses keeps the checks that rest on leases from passing because they saw none.
func (c *checker) checkWitnesses() {
	certain, all := map[string]int{}, map[string]int{}
	for _, call := range c.all {
		what := "steps"
		if call.run == "" {
			what = "keyed messages"
		}
		if call.run == "" && !isKeyed(call.place.key) {
			continue
		}
		all[what]++
		if call.certain() {
			certain[what]++
		}
	}
	for what, n := range all {
		c.verdict.leasedCalls += n
		c.verdict.certainCalls += certain[what]
		if certain[what] < n/2 {
			c.verdict.add(unwitnessed, "only %d of %d calls of %s", certain[what], n, what)
		}
	}
}
