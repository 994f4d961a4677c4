package deadletter

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

func TestLettersOfStoreFormat1AreRead(t *testing.T) {
	for data, want := range map[string]Letter{
		`{"reason":"rejected","cause":"no","queue":"q","message_id":"m","headers":{"job":"a"},"body":"aGk=","raw":"cmF3"}`: {
			Reason: Rejected, Cause: "no", Queue: "q", MessageID: "m", Raw: []byte("raw"),
			Message: queue.Message{Headers: map[string]string{"job": "a"}, Body: []byte("hi")},
		},
		`{"reason":"undecodable","cause":"","queue":"q","message_id":"m","raw":"cmF3"}`: {Reason: Undecodable, Queue: "q", MessageID: "m", Raw: []byte("raw")},
		`{"reason":"unmatched","cause":"","queue":"q","message_id":"m"}`:                {Reason: Unmatched, Queue: "q", MessageID: "m"},
	} {
		summary, err := decode(store.Record{Data: []byte(data)})
		expect.NoError(t, err)
		expect.Equal(t, data, summary.Original(), want)
	}
}

func TestALargeLetterOfFormat1IsListedWholeOnlyOnce(t *testing.T) {
	db, body := new(store.Memory), bytes.Repeat([]byte("large"), 20_000)
	data := fmt.Appendf(nil, `{"reason":"rejected","queue":"q","body":%q}`, base64.StdEncoding.EncodeToString(body))
	expect.NoError(t, db.Write(t.Context(), store.Write{Record: store.Record{ID: "letter:old", Kind: kind, State: state, Attempts: 3, Data: data}})[0])
	before, err := Get(t.Context(), db, "old")
	expect.NoError(t, err)
	var listed []int
	for range 2 {
		for summary, err := range List(t.Context(), db, Listing{}) {
			expect.NoError(t, err)
			listed = append(listed, len(summary.Letter.Body))
		}
	}
	expect.Equal(t, "bytes of the body in each list", listed, []int{len(body), inline})
	after, err := Get(t.Context(), db, "old")
	expect.NoError(t, err)
	expect.Equal(t, "letter", after.Original(), before.Original())
}

func FuzzLetterSurvivesTheStore(f *testing.F) {
	f.Add("job", "\xff\x00", []byte("line\nline"), []byte("raw"), 1)
	f.Add("\xfe", "long", []byte("large"), []byte{}, 1000)
	f.Fuzz(func(t *testing.T, name, value string, body, raw []byte, repeat int) {
		want := Letter{ID: "id", Reason: Rejected, Raw: raw, Message: queue.Message{Headers: map[string]string{}}}
		for range min(max(repeat, 1), 1000) {
			want.Headers[name] += value
			want.Body = append(want.Body, body...)
		}
		w := encode(want)
		expect.Between(t, "bytes that a list reads", len(w.Data), 0, 8*inline)
		if w.Append != nil {
			w.Log = [][]byte{w.Append}
		}
		summary, err := decode(w.Record)
		expect.NoError(t, err)
		got := summary.Original()
		expect.Equal(t, "headers", got.Headers, want.Headers)
		expect.Equal(t, "body and raw", []string{string(got.Body), string(got.Raw)}, []string{string(want.Body), string(want.Raw)})

		_, _ = decode(store.Record{Data: body, Log: [][]byte{raw}}) // must not panic
	})
}
