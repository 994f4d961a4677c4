package storequeue_test

import (
	"bytes"
	"maps"
	"testing"

	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/store"
)

func stored(w store.Write) *store.Record {
	if len(w.Append) > 0 {
		w.Log = [][]byte{w.Append}
	}
	return &w.Record
}

func FuzzCodec(f *testing.F) {
	f.Add("job", "\xff\x00", []byte("body"))
	f.Add("", "", []byte{})
	f.Add("a", "b", []byte{2, 1, 'a', 200})
	f.Add("a", "b", bytes.Repeat([]byte{0xff}, 5000))
	f.Fuzz(func(t *testing.T, name, value string, body []byte) {
		headers := map[string]string{name: value, value + "2": name}
		r := stored(storequeue.Encode(headers, body))
		gotHeaders, gotBody, err := storequeue.Decode(r)
		if err != nil || !maps.Equal(gotHeaders, headers) || !bytes.Equal(gotBody, body) {
			t.Fatalf("got %q, %q, %v", gotHeaders, gotBody, err)
		}
		// Damaged data is refused, or is read as no more than it holds.
		gotHeaders, gotBody, err = storequeue.Decode(&store.Record{Kind: r.Kind, Data: body})
		if err == nil && len(gotHeaders)+len(gotBody) >= len(body) {
			t.Fatalf("read %q and %q from %q", gotHeaders, gotBody, body)
		}
	})
}
