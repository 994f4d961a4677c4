package expr_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/expr"
)

func compile(tb testing.TB, source string) *expr.Expr {
	tb.Helper()
	e, err := expr.Compile(source)
	if err != nil {
		tb.Fatalf("%s: %v", source, err)
	}
	return e
}

func message(body string) expr.Subject {
	return expr.Message(map[string]string{"host": "web-1", "x.y": "z"}, []byte(body))
}

func TestCompileNamesTheFault(t *testing.T) {
	for source, want := range map[string]string{
		".a ==":             "unexpected EOF",
		" ":                 "is empty",
		"customer.id":       "a field is written .customer",
		"$ENV.HOME":         "cannot use $ENV",
		`"\(env.HOME)"`:     "cannot use env",
		"[inputs]":          "cannot use inputs",
		`import "a" as a;.`: "cannot load module",
	} {
		_, err := expr.Compile(source)
		expect.Fails(t, err, want)
	}
}

func TestTextKeepsDigitsAndTakesNullAsNothing(t *testing.T) {
	subject := message(`{"big": 12345678901234567890123, "price": 1.50, "name": "é\n", "none": null, "n": 3}`)
	for source, want := range map[string]string{
		".body.big": "12345678901234567890123", ".body.price": "1.50", ".body.name": "é\n", ".body.none": "", ".body.absent.x": "", "empty": "",
		"[.headers.host, .body.n * 2]": `["web-1",6]`, `.headers["x.y"]`: "z", "[.body.n, 4] | .[] *= .[0]": "[9,12]", "{p: .body.price}": `{"p":1.50}`,
	} {
		got, err := compile(t, source).Text(subject)
		expect.NoError(t, err)
		expect.Equal(t, source, got, want)
	}
	got, err := compile(t, ".body").Text(message("not {json"))
	expect.NoError(t, err)
	expect.Equal(t, "plain body", got, "not {json")
}

func TestHolds(t *testing.T) {
	subject := expr.Document([]byte(`{"gift": false, "items": [1, 2], "n": 0}`))
	for source, want := range map[string]bool{".gift": false, ".absent": false, "empty": false, ".n": true, ".items": true, ".items[] == 2": true, ".items[] == 3": false} {
		got, err := compile(t, source).Holds(subject)
		expect.NoError(t, err)
		expect.Equal(t, source, got, want)
	}
	_, err := compile(t, ".n.x").Holds(subject)
	expect.Fails(t, err, `".n.x" fails`)
}

func TestIntAndTime(t *testing.T) {
	subject := expr.Document([]byte(`{"vip": true, "at": "2030-01-31T09:00:00+01:00"}`))
	n, ok, err := compile(t, "if .vip then 5 else 0 end").Int(subject, 0, 9)
	expect.Equal(t, "priority", []any{n, ok, err}, []any{5, true, nil})
	for _, source := range []string{"10", "-1", "1.5", `"5"`} {
		_, _, err := compile(t, source).Int(subject, 0, 9)
		expect.Fails(t, err, "from 0 to 9")
	}
	at, err := compile(t, ".at").Time(subject)
	expect.NoError(t, err)
	expect.Equal(t, "time", at.UTC().Format(time.TimeOnly), "08:00:00")
	_, err = compile(t, ".absent").Time(subject)
	expect.Fails(t, err, "gives null, not a time")
}

func TestLimits(t *testing.T) {
	for source, want := range map[string]string{
		"until(false; .)":                    "takes longer than",
		"repeat(1)":                          "more than one result",
		".price *= .count":                   "too large",
		".price * .count":                    "too large",
		"reduce range(60) as $i (1; [., .])": "gives more than",
		"reduce range(10100) as $i (1; [.])": "nests deeper",
	} {
		_, err := compile(t, source).JSON(expr.Document([]byte(`{"price": "x", "count": 2000000000}`)))
		expect.Fails(t, err, want)
	}
}

// Piping from "." makes an expression decode its whole subject.
func FuzzDecodingOnlyWhatIsReadChangesNothing(f *testing.F) {
	for _, body := range []string{
		`{"a": {"b": 1.0, "c": "b"}, "k": "a"}`, ` {"a": 1, "a": {"b": 2}} `, `{"\u0061": {"b": null}}`, `{"a": [1]}`, `[1]`, `null`, `text`, ``,
	} {
		f.Add(body)
	}
	sources := []string{
		".body.a.b", `.body["a"]."b"?`, ".body.a.b == 1 and .headers.host != null", ".body.a | keys", ".body[.body.k]", "[.body.a[]?]",
		`"\(.body.k)-\(.headers.host)"`, "if .body.k then .body.a else -.body.a.b end", "if .body.z then 1 end", ".body.a.b // .body.a",
		".body.k as $k | .body[$k]", ".body.a.b = 3", "(.body.a).b", ".body.a[.body.a.c]", `@base64 "\(.body.k)"`,
	}
	f.Fuzz(func(t *testing.T, body string) {
		for _, source := range sources {
			got, gotErr := compile(t, source).JSON(message(body))
			want, wantErr := compile(t, ". | "+source).JSON(message(body))
			expect.Equal(t, source, fmt.Sprint(string(got), gotErr == nil), fmt.Sprint(string(want), wantErr == nil))
		}
	})
}

func BenchmarkPath(b *testing.B) {
	subject := message(`{"items": [` + strings.Repeat(`{"sku": "tea", "count": 2},`, 400) + `{}], "customer": "c-17"}`)
	for _, source := range []string{".headers.host", ".body.customer", ". | .body.customer"} {
		e := compile(b, source)
		b.Run(source, func(b *testing.B) {
			for b.Loop() {
				if _, err := e.Text(subject); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
