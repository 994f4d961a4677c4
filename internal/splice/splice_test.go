package splice_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/splice"
)

// FuzzSplicing holds every function to what encoding/json makes of the same text.
func FuzzSplicing(f *testing.F) {
	for _, text := range []string{
		`{"a": 1.10, "data": [1, {"data": 2}], "z": "\"data\""}`, `{"d\u0061ta": 1, "Data": 2, "data": null}`, `[1, [2], {"a": "]"}]`,
		`"\ud800"`, `{}`, `[]`, `{} {}`, `{"a"`, ` `, "\"\xff\"", `{"data":1,"data":2}`,
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		compact, err := splice.Compact(text)
		text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))
		if len(text) == 0 || err != nil && strings.Contains(err.Error(), "max depth") {
			expect.Equal(t, "value", len(compact), 0)
			return
		}
		var want bytes.Buffer
		valid := json.Compact(&want, text) == nil && utf8.Valid(text)
		expect.Equal(t, "accepted", err == nil, valid)
		if !valid {
			return
		}
		expect.Equal(t, "compact", string(compact), want.String())
		switch compact[0] {
		case '[':
			var elements []json.RawMessage
			expect.NoError(t, json.Unmarshal(compact, &elements))
			got := slices.Collect(splice.Elements(compact))
			expect.Equal(t, "count", len(got), len(elements))
			expect.Equal(t, "joined", string(bytes.Join(got, []byte(","))), string(splice.Inside(compact)))
		case '{':
			whole, left := map[string]json.RawMessage{}, map[string]json.RawMessage{}
			rest, value := splice.Cut(compact, "data")
			expect.NoError(t, json.Unmarshal(compact, &whole))
			expect.NoError(t, json.Unmarshal(rest, &left))
			expect.Equal(t, "value", string(value), string(whole["data"]))
			delete(whole, "data")
			expect.Equal(t, "rest", left, whole)
		}
	})
}

func TestDepthIsLimited(t *testing.T) {
	nested := func(depth int) []byte {
		return []byte(strings.Repeat("[", depth) + `"[{"` + strings.Repeat("]", depth))
	}
	_, err := splice.Compact(nested(splice.MaxDepth))
	expect.NoError(t, err)
	_, err = splice.Compact(nested(splice.MaxDepth + 1))
	expect.Fails(t, err, "max depth")
}
