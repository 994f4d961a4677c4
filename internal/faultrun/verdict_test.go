//go:build unix

package faultrun

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber/recipe"
)

// A rule names a kind of violation.
type rule string

const (
	unanswered         rule = "a job was neither answered nor kept"
	wrongOutcome       rule = "a job had the wrong outcome"
	notEnded           rule = "a run did not end"
	wrongResume        rule = "a parent did not resume once, after its children"
	ranAgain           rule = "a checkpointed step ran again"
	overConcurrency    rule = "the concurrency limit was passed"
	overRate           rule = "the rate limit was passed"
	signalLost         rule = "an accepted signal was not taken"
	signalTaken        rule = "a refused signal was taken"
	notUndone          rule = "a step that was tried was not undone"
	undoOrder          rule = "the undos did not go last first"
	doneUndone         rule = "a step of a done run was undone"
	runsOutOfOrder     rule = "the runs of a key went out of order"
	runsAtOnce         rule = "the runs of a key went at once"
	messagesOutOfOrder rule = "the messages of a key went out of order"
	messagesAtOnce     rule = "the messages of a key went at once"
	tickTwice          rule = "a tick ran twice"
	staleHandler       rule = "a handler got new work after a reload had replaced it"
	cutShort           rule = "a reload stopped work in hand"
	unwitnessed        rule = "too few calls had a lease that the witness saw"
)

// A verdict is the violations and the figures of a run.
type verdict struct {
	violations map[rule][]string

	messages, runs, children  int
	keyedMessages, bookings   int
	endings                   map[recipe.State]int // of the bookings
	signals                   map[consent]int
	undos, ticks              int
	deadLetters, lostReplies  int
	leasedCalls, certainCalls int
	peakHolders, peakRate     int
	waits                     []time.Duration // from a send to its first answer

	// Duplicates, which at-least-once delivery allows. Planned retries are not among them.
	extraHandlings, extraSteps, extraAnswers, extraDeadLetters int
}

func (v *verdict) add(r rule, format string, args ...any) {
	v.violations[r] = append(v.violations[r], fmt.Sprintf(format, args...))
}

func (v *verdict) describe(r rule) string {
	cases := v.violations[r]
	return fmt.Sprintf("%s (%d):\n  %s", r, len(cases), strings.Join(cases[:min(len(cases), 10)], "\n  "))
}

func (v *verdict) mustBeClean(t *testing.T) {
	t.Helper()
	for r := range v.violations {
		t.Error(v.describe(r))
	}
}

func (v *verdict) mustFind(t *testing.T, rules ...rule) {
	t.Helper()
	for _, r := range rules {
		if len(v.violations[r]) == 0 {
			t.Errorf("the checks did not find that %s; they found %v", r, v.violations)
		} else {
			t.Log("found, as it should be: " + v.describe(r))
		}
	}
}

func (r *rig) report(v *verdict, took time.Duration) {
	r.t.Logf("%d messages (%d with keys) and %d orders with %d children in %.1fs; %d dead letters",
		v.messages, v.keyedMessages, v.runs, v.children, took.Seconds(), v.deadLetters)
	r.t.Logf("%d bookings: %v, with the signals %v and %d undos; %d ticks", v.bookings, v.endings, v.signals, v.undos, v.ticks)
	r.t.Logf("%d of %d steps and keyed messages began under a certain lease", v.certainCalls, v.leasedCalls)
	injected := map[failure]int{}
	for _, f := range append([]failure{none}, failures...) {
		injected[f] = r.front.count(f)
	}
	r.t.Logf("faults: %v; SimpleMQ calls by failure: %v; %d lost replies of the store", r.faults, injected, v.lostReplies)
	r.t.Logf("duplicates: %d handler calls, %d step calls, %d responses, %d dead letters", v.extraHandlings, v.extraSteps, v.extraAnswers, v.extraDeadLetters)
	r.t.Logf("limited queue: at most %d holders (limit %d) and %d claims in a second (limit %v)", v.peakHolders, payConcurrency, v.peakRate, r.setup.Rate)
	slices.Sort(v.waits)
	if len(v.waits) > 0 {
		at := func(percent int) time.Duration { return v.waits[(len(v.waits)-1)*percent/100].Round(time.Millisecond) }
		r.t.Logf("time to an answer: median %v, 99th percentile %v, longest %v", at(50), at(99), at(100))
	}
}
