//go:build unix

package faultrun

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"time"
)

type kind string

const (
	began    kind = "began" // a handler, a step or an undo
	ended    kind = "ended"
	claimed  kind = "claimed" // a run, on the limited queue
	lost     kind = "lost"    // a reply of the store
	reloaded kind = "reloaded"
	sampled  kind = "sampled"
)

// An event is one line of a worker's journal.
type event struct {
	Kind       kind      `json:"kind"`
	At         time.Time `json:"at"`
	Key        string    `json:"key,omitempty"`
	Run        string    `json:"run,omitempty"`
	Step       string    `json:"step,omitempty"` // "" for a handler
	Call       int       `json:"call,omitempty"`
	Generation int       `json:"generation,omitempty"` // of the handlers
	Saw        []entry   `json:"saw,omitempty"`        // the run's data, as a step began
	Leased     time.Time `json:"leased,omitzero"`      // the call's lease is certain until then
	Succeeded  bool      `json:"succeeded,omitempty"`
	CutShort   string    `json:"cut_short,omitempty"` // why its context ended, unless that was a lost lease

	Asked     time.Time `json:"asked,omitzero"` // when the claim began
	Recovered bool      `json:"recovered,omitempty"`

	Heap       int `json:"heap,omitempty"`
	Goroutines int `json:"goroutines,omitempty"`
}

// An entry is an item of a run's data: a step's name and call, a join's count or a signal's value.
type entry struct {
	Type  string `json:"type"`
	ID    int    `json:"id"`
	Value int    `json:"value,omitempty"`
}

// A journal is a file of one process. An event is one unbuffered write, so it survives kill -9.
type journal struct {
	file    *os.File
	events  []event
	partial []byte
}

func (j *journal) note(e event) {
	e.At = time.Now()
	line, _ := json.Marshal(e)
	if _, err := j.file.Write(append(line, '\n')); err != nil {
		panic(err)
	}
}

// catchUp reads the events that were added since the last call.
func (j *journal) catchUp() error {
	added, err := io.ReadAll(j.file)
	if err != nil {
		return err
	}
	added = append(j.partial, added...)
	whole := bytes.LastIndexByte(added, '\n') + 1
	j.partial = added[whole:]
	for line := range bytes.Lines(added[:whole]) {
		var e event
		if err := json.Unmarshal(line, &e); err != nil {
			return err
		}
		j.events = append(j.events, e)
	}
	return nil
}
