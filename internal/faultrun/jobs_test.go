//go:build unix

package faultrun

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/subscriber/subscriber"
)

// A fate is what a job is meant to come to, whatever the faults.
type fate string

const (
	succeeds  fate = "succeeds"
	flaky     fate = "flaky" // fails its first attempt
	rejected  fate = "rejected"
	exhausted fate = "exhausted" // fails every attempt
	unmatched fate = "unmatched"
)

func (f fate) dead() bool { return f != succeeds && f != flaky }

// A job is the body of a message, or the input of a run.
type job struct {
	Key   string        `json:"key"`
	Fate  fate          `json:"fate"`
	Work  time.Duration `json:"work,omitempty"`
	Items []job         `json:"items,omitempty"` // a run's children
	// Gate is a file. While it exists, the handler or the limited step does not return.
	Gate string `json:"gate,omitempty"`

	run, rabbit bool
}

func (j job) message() subscriber.Message {
	headers := map[string]string{"key": j.Key, "route": string(j.Fate)}
	if j.run {
		headers["route"] = "run"
		if j.rabbit { // a send across a restart may arrive twice
			headers["idempotency-key"] = j.Key
		}
	}
	body, _ := json.Marshal(j)
	return subscriber.Message{Headers: headers, Body: body}
}

// draw returns messages and runs, mixed.
func (r *rig) draw(messages, runs int) []job {
	jobs := make([]job, messages+runs)
	for i := range jobs {
		if i < messages {
			jobs[i] = r.drawMessage()
		} else {
			jobs[i] = r.drawRun()
		}
	}
	r.dice.Shuffle(len(jobs), func(i, j int) { jobs[i], jobs[j] = jobs[j], jobs[i] })
	return jobs
}

func (r *rig) drawMessage() job {
	j := r.newJob("m", 10*time.Millisecond)
	j.Fate = r.drawFate(flaky, flaky, flaky, rejected, exhausted, unmatched)
	return j
}

func (r *rig) drawRun() job {
	j := r.newJob("r", 40*time.Millisecond)
	j.run, j.Fate = true, r.drawFate(flaky, flaky, flaky, flaky, flaky, rejected, rejected, rejected)
	children := r.dice.IntN(4)
	if r.dice.IntN(100) == 0 {
		children = 40
	}
	for i := range children {
		j.Items = append(j.Items, job{Key: fmt.Sprint(j.Key, "/", i), Fate: r.drawFate(flaky, flaky, flaky, rejected), Work: j.Work / 4})
	}
	return j
}

func (r *rig) newJob(prefix string, work time.Duration) job {
	r.drawn++
	j := job{Key: fmt.Sprint(prefix, r.drawn), Work: time.Duration(r.dice.Int64N(int64(work))), rabbit: r.rabbit != nil && r.dice.IntN(2) == 0}
	if r.dice.IntN(500) == 0 {
		j.Work = lease * 5 / 4 // needs renewals
	}
	return j
}

// drawFate gives each of the mishaps one chance in a hundred.
func (r *rig) drawFate(mishaps ...fate) fate {
	if n := r.dice.IntN(100); n < len(mishaps) {
		return mishaps[n]
	}
	return succeeds
}
