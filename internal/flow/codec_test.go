package flow_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/store"
)

var twoSteps = (&flow.Recipe{Name: "r", Steps: []flow.Step{
	{Name: "a", Call: &flow.Call{Queue: "run:q"}, Undo: &flow.Call{Queue: "run:q"}}, {Name: "b", Await: true},
}}).Prepare()

// heldRun returns a new run that a worker holds, and the record that stores it.
func heldRun(input []byte) (flow.Run, store.Record) {
	reply := &flow.Reply{Queue: "responses", Headers: map[string]string{"id": "\xff\x00"}}
	run := flow.New(twoSteps, flow.Seed{ID: "id", Input: input, Data: []byte("1,2"), Reply: reply})
	run.Accept(flow.Checked{})
	run, effects, _ := flow.Apply(run, flow.Started{}, flow.Env{Recipe: twoSteps})
	run.Lease("me")
	return run, stored(store.Record{}, run.Encode(effects, nil))
}

func stored(before store.Record, w store.Write) store.Record {
	w.Version++
	w.Log = before.Log
	if len(w.Append) > 0 {
		w.Log = append(w.Log, w.Append)
	}
	return w.Record
}

func TestACheckpointWritesWhatTheStepAdded(t *testing.T) {
	_, record := heldRun([]byte(`{"a":"` + string(bytes.Repeat([]byte("x"), 100_000)) + `"}`))
	run, err := flow.Decode(record)
	expect.NoError(t, err)
	output := []byte(`"` + string(bytes.Repeat([]byte("y"), 2000)) + `"`)
	run, effects, _ := flow.Apply(run, flow.Returned{Output: output}, flow.Env{Recipe: twoSteps, Holder: "me"})
	write := run.Encode(effects, nil)
	expect.Between(t, "bytes written", len(write.Data)+len(write.Append), 2000, 2300)

	again, err := flow.Decode(stored(record, write))
	expect.NoError(t, err)
	expect.Equal(t, "message", again.Message(), run.Message())
	expect.Equal(t, "headers", again.Reply.Headers, map[string]string{"id": "\xff\x00"})
}

func TestWhatALaterReleaseWroteIsRefused(t *testing.T) {
	for what, change := range map[string]func(*store.Record){
		"format": func(r *store.Record) { r.Data[0] = 3 },
		"state":  func(r *store.Record) { r.State = "suspended" },
		"field":  func(r *store.Record) { r.Data = bytes.Replace(r.Data, []byte(`"answer"`), []byte(`"future"`), 1) },
		"entry":  func(r *store.Record) { r.Log = append(r.Log, []byte{200}) },
		"plan":   func(r *store.Record) { r.Data = bytes.Replace(r.Data, []byte("?b/"), []byte("*b/"), 1) },
	} {
		t.Run(what, func(t *testing.T) {
			_, record := heldRun([]byte("{}"))
			change(&record)
			_, err := flow.Decode(record)
			expect.Is(t, err, flow.ErrNewer)
		})
	}
}

// FuzzCodec checks that any record is refused or read, that a run which was read
// can be worked on, and that storing it again keeps it as it is.
func FuzzCodec(f *testing.F) {
	_, small := heldRun([]byte("{}"))
	f.Add(small.Data, []byte(nil))
	_, large := heldRun([]byte(`{"a":"` + string(bytes.Repeat([]byte("x"), 500)) + `"}`))
	f.Add(large.Data, large.Log[0])
	f.Add([]byte(`{"correlation":"c","planned":1,"cursor":2,"fanout":{"step":"a","key":"sequence.x","total":2}}`+"\na/b/\n{}\n1\n"+`{"step":"a","n":1,"at":5,"took":7}`+"\n"), []byte(nil))
	f.Fuzz(func(t *testing.T, data, log []byte) {
		record := store.Record{ID: "run:id", Version: 1, Name: "r", State: "running", Holder: "me", Attempts: 1, Data: data, Log: [][]byte{log}}
		if bytes.HasPrefix(data, []byte("{")) {
			record.Log = nil // format 1 has none
		}
		run, err := flow.Decode(record)
		if err != nil {
			return
		}
		copied := run
		again, err := flow.Decode(stored(record, copied.Encode(flow.Effects{}, nil)))
		expect.NoError(t, err)
		expect.Equal(t, "data", again.Data(), run.Data())
		expect.Equal(t, "place", []any{again.Cursor, again.Phase, again.Input, len(again.Log)}, []any{run.Cursor, run.Phase, run.Input, len(run.Log)})
		for _, event := range []flow.Event{flow.Claimed{}, flow.Cancel{}, flow.Signal{Name: "b", Value: []byte("1")}} {
			_, _, _ = flow.Apply(run, event, flow.Env{Now: time.Unix(1, 0), Recipe: twoSteps, Holder: "me"})
		}
	})
}
