package envelope_test

import (
	"bytes"
	"encoding/base64"
	"flag"
	"maps"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/subscriber/subscriber/internal/envelope"
	"github.com/subscriber/subscriber/internal/expect"
)

func content(text string) []byte { return base64.StdEncoding.AppendEncode(nil, []byte(text)) }

func TestEncodeWritesTheWireFormat(t *testing.T) {
	for body, want := range map[string]string{
		"":         `{"headers":{"k":"v"},"body":""}`,
		"<é>\n":    `{"headers":{"k":"v"},"body":"<é>\n"}`,
		"\xff\x00": `{"headers":{"k":"v"},"body":"/wA=","body_encoding":"base64"}`,
	} {
		expect.Equal(t, body, envelope.Encode(map[string]string{"k": "v"}, []byte(body), 1000), content(want))
	}
}

func TestTextWithManyEscapesStillFits(t *testing.T) {
	expect.Between(t, "size", len(envelope.Encode(nil, make([]byte, 140_000), 256_000)), 0, 256_000)
}

func TestDecode(t *testing.T) {
	for text, want := range map[string]string{
		`{"body":"aGk=","body_encoding":"base64"}`: "hi",
		`{"body":"!!","body_encoding":"base64"}`:   "!!",
		`{"body":"aGk=","body_encoding":"rot13"}`:  "aGk=",
	} {
		_, body, err := envelope.Decode(content(text))
		expect.NoError(t, err)
		expect.Equal(t, text, string(body), want)
	}
	for _, bare := range []string{"", "plain", "\xff", `{"id":1}`, `{"body":1}`, `{"body":null}`, `{"headers":{"n":1},"body":""}`, `[]`,
		`{"to":"ops","body":"x"}`, `{"Body":"x"}`, `{"body":"x","Headers":{}}`, `{"body":"x","body":"y"}`, `{"body":"x"`, "{\"body\":\"\xff\"}",
		`{"body":"a"} more`, strings.Repeat("[", 100_000)} {
		headers, body, err := envelope.Decode(content(bare))
		expect.NoError(t, err)
		expect.Equal(t, "body without an envelope", string(body), bare)
		expect.Equal(t, "headers", len(headers), 0)
	}
	_, _, err := envelope.Decode([]byte("NotBase64"))
	expect.Fails(t, err, "not base64")
}

func roundTrips(headers map[string]string, body []byte, limit int) bool {
	gotHeaders, gotBody, err := envelope.Decode(envelope.Encode(headers, body, limit))
	return err == nil && maps.Equal(gotHeaders, headers) && bytes.Equal(gotBody, body)
}

func TestEveryMessageRoundTrips(t *testing.T) {
	expect.NoError(t, flag.Set("rapid.seed", "1"))
	text := rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) })
	anyString := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
	rapid.Check(t, func(t *rapid.T) {
		headers := rapid.MapOf(anyString, anyString).Draw(t, "headers")
		body := rapid.OneOf(text, rapid.SliceOf(rapid.Byte())).Draw(t, "body")
		if !roundTrips(headers, body, rapid.IntRange(0, 200).Draw(t, "limit")) {
			t.Fatal("the message changed")
		}
	})
}

// Whatever is decoded can be sent on, as a response or a resend, unchanged.
func FuzzDecode(f *testing.F) {
	for _, text := range []string{`{"headers":{"a":"b"},"body":"c"}`, `{"body":"/w==","body_encoding":"base64"}`, "\xff", `{"body":"\ud800"}`} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, c := range [][]byte{data, content(string(data))} {
			if headers, body, err := envelope.Decode(c); err == nil && !roundTrips(headers, body, 64) {
				t.Errorf("%q does not survive", c)
			}
		}
	})
}
