package jsonnet_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/subscriber/subscriber/internal/jsonnet"
)

const config = "config.jsonnet"

// example is a config with the JSON it gives, or with a part of its error.
type example struct{ source, want, err string }

// inDir moves to a new directory that holds files.
func inDir(tb testing.TB, files map[string]string) {
	tb.Helper()
	tb.Chdir(tb.TempDir())
	for name, content := range files {
		write(tb, name, content)
	}
}

func write(tb testing.TB, name, content string) {
	tb.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(content), 0o600)); err != nil {
		tb.Fatal(err)
	}
}

func evaluate(t *testing.T, source string, omit ...string) (jsonnet.Result, error) {
	t.Helper()
	write(t, config, source)
	return jsonnet.Evaluate(t.Context(), config, omit...)
}

func check(t *testing.T, examples []example) {
	t.Helper()
	for _, ex := range examples {
		result, err := evaluate(t, ex.source)
		switch {
		case ex.err == "" && err == nil:
			wantJSON(t, ex.source, result, ex.want)
		case ex.err == "" || err == nil || !strings.Contains(err.Error(), ex.err):
			t.Errorf("%s\ngot  %.200s, error %v\nwant %s, error %q", ex.source, result.JSON, err, ex.want, ex.err)
		}
	}
}

func wantJSON(t *testing.T, label string, result jsonnet.Result, want string) {
	t.Helper()
	var a, b any
	if err := errors.Join(json.Unmarshal(result.JSON, &a), json.Unmarshal([]byte(want), &b)); err != nil || !reflect.DeepEqual(a, b) {
		t.Errorf("%s\ngot  %s\nwant %s (%v)", label, result.JSON, want, err)
	}
}

func TestThreeWaysToAFunction(t *testing.T) {
	t.Setenv("NAME", "x")
	const all = `[must_env('NAME'), std.native('must_env')('NAME'), (import 'armed.libsonnet').must_env('NAME')]`
	inDir(t, map[string]string{"lib/a.libsonnet": "import 'b.libsonnet'", "lib/b.libsonnet": all})
	check(t, []example{
		{source: all, want: `["x","x","x"]`},
		{source: `import 'lib/a.libsonnet'`, want: `["x","x","x"]`},
		{source: `local env = 1; env`, want: `1`},
		{source: `local env = std.native('env'); env('NAME', 0)`, want: `"x"`},
		{source: `local std = {}; must_env('NAME')`, want: `"x"`},
		{source: "#!/usr/bin/env jsonnet\n1", want: `1`},
		{source: `function(a=1) a`, want: `1`},
		{source: `std.thisFile`, want: `"config.jsonnet"`},
	})
}

func TestImportsOfTextAndBytesGetNoPrelude(t *testing.T) {
	inDir(t, map[string]string{"a": "env('')", "raw": "\xff\r\n", "lib/b": "importstr '../a'"})
	check(t, []example{
		{source: `[importstr 'a', import 'a', import 'lib/b']`, want: `["env('')", "", "env('')"]`},
		{source: `importbin 'raw'`, want: `[255,13,10]`},
		{source: `{ local a = importstr 'a', assert a == (importstr 'a') && a[0] == 'e', f(x=importstr 'a'):: x, b: self.f() }`, want: `{"b":"env('')"}`},
		{source: `{ local a = importstr 'a', [k]: a for k in [importstr 'a'] }`, want: `{"env('')":"env('')"}`},
	})
}

func TestOmit(t *testing.T) {
	inDir(t, nil)
	for _, tc := range []struct{ source, omit, want string }{
		{`{ a: error 'no', b: 1 }`, "a", `{"b":1}`},
		{`{ a: { key: error 'no', q: 1 } }`, "a.key", `{"a":{"q":1}}`},
		{`{ a: { key: error 'no', q: 1 }, b: $.a.q }`, "a.key a", `{"b":1}`},
		{`{ a: { key: 1 }, b: self.a { q: 2 } }`, "a.key", `{"a":{},"b":{"key":1,"q":2}}`},
		{`{ a: 1, b: [1], c: null }`, "a.x b.0 c.x d d.x", `{"a":1,"b":[1],"c":null}`},
		{`{ a:: { key: 1 } }`, "a.key", `{}`},
		{`{ "it's\"": 1, a: { b: { c: 1, d: 2 } } }`, `it's" a.b.c`, `{"a":{"b":{"d":2}}}`},
		{`[1]`, "a", `[1]`},
		{`{ a: [{ b: [{ c: error 'no', d: 1 }] }, 2] }`, "a.b.c", `{"a":[{"b":[{"d":1}]},2]}`},
	} {
		result, err := evaluate(t, tc.source, strings.Fields(tc.omit)...)
		if err != nil {
			t.Fatalf("%s: %v", tc.source, err)
		}
		wantJSON(t, tc.source, result, tc.want)
	}
}

func TestErrorsNameTheTruePlace(t *testing.T) {
	inDir(t, map[string]string{
		"fails": "// env\n  error 'no'", "broken": "{ a: env( }", "latin1": "1 +\n'caf\xe9'", "empty": "\ufeff\r\n", "dir/a": "",
	})
	for _, tc := range []struct{ source, want string }{
		{`{ a: must_env('NEVER_SET') }`, "config.jsonnet:1:6: must_env: environment variable NEVER_SET is not set"},
		{"\ufeff{\r\n  a: env(1),\r\n}", "config.jsonnet:2:6: env: name must be a string, not a number"},
		{`(import 'armed.libsonnet').env(1)`, "config.jsonnet:1:1: env: name must be a string, not a number"},
		{`{ a: md5(nope) }`, "config.jsonnet:1:10: Unknown variable: nope"},
		{"{ a: md5(''),\n  b: 1 c: 2 }", "config.jsonnet:2:8: Expected a comma before next field"},
		{`// env`, "config.jsonnet:1:7: Unexpected end of file"},
		{`{ assert false : 'no', a: 1 }`, "config.jsonnet:1:3: no"},
		{`[import 'fails']`, "fails:2:3: no\n\tfrom config.jsonnet:1:2"},
		{`[import 'broken']`, `config.jsonnet:1:2: broken:1:11: Unexpected: "}" while parsing terminal`},
		{`[import 'latin1']`, "config.jsonnet:1:2: latin1:2: not valid UTF-8; save the file as UTF-8"},
		{`[import 'empty']`, "config.jsonnet:1:2: empty: the file is empty"},
		{`[import 'dir']`, "config.jsonnet:1:2: dir: is a directory, not a file"},
		{`{ a: [1, { b: md5 }] }`, "config.jsonnet: a[1].b: couldn't manifest function as JSON"},
		{"\n\n'\xff'", "config.jsonnet:3: not valid UTF-8; save the file as UTF-8"},
		{"", "config.jsonnet: the file is empty"},
		{strings.Repeat(" ", 16<<20) + "1", "config.jsonnet: larger than the limit of 16 MiB"},
	} {
		for _, omit := range [][]string{nil, {"a.x"}} {
			if _, err := evaluate(t, tc.source, omit...); err == nil || err.Error() != tc.want {
				t.Errorf("%.80q without %q\ngot  %v\nwant %s", tc.source, omit, err, tc.want)
			}
		}
	}
	if _, err := jsonnet.Evaluate(t.Context(), "absent"); !errors.Is(err, fs.ErrNotExist) || !strings.HasPrefix(err.Error(), "absent: ") {
		t.Errorf("a missing file gave %v", err)
	}
}

func TestEndlessRecursion(t *testing.T) {
	inDir(t, nil)
	for _, source := range []string{
		`local f(n) = f(n + 1); f(0)`,
		`local f(n) = f(n + 1) tailstrict; f(0)`,
		`{ a: self.b, b: self.a }`,
		`{ a: self }`,
		`import 'config.jsonnet'`,
	} {
		_, err := evaluate(t, source)
		if err == nil || !strings.HasPrefix(err.Error(), config) || !strings.Contains(err.Error(), "endless recursion") || len(err.Error()) > 300 {
			t.Errorf("%s: %.400v", source, err)
		}
	}
	check(t, []example{{source: `local sum(n, s) = if n == 0 then s else sum(n - 1, s + n) tailstrict; sum(2000, 0)`, want: `2001000`}})
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	const clean = "// é\n[|||\n  a\n\n  b\n|||, 'c\nd', md5('')[0]]\n"
	const value = `["a\n\nb\n", "c\nd", "d"]`
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16 := func(order unicode.Endianness) string {
		s, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	for _, saved := range []string{clean, crlf, strings.ReplaceAll(clean, "\n", "\r"), "\ufeff" + clean, "\ufeff" + crlf, utf16(unicode.LittleEndian), utf16(unicode.BigEndian)} {
		inDir(t, map[string]string{"lib": saved})
		check(t, []example{
			{source: saved, want: value},
			{source: `import 'lib'`, want: value},
			{source: `importstr 'lib'`, want: fmt.Sprintf("%q", clean)},
		})
	}
}

func TestPathWithQuotesAndSpaces(t *testing.T) {
	inDir(t, map[string]string{"it's 100% mine/a b.jsonnet": "import 'c'", "it's 100% mine/c": "1"})
	result, err := jsonnet.Evaluate(t.Context(), "it's 100% mine/a b.jsonnet")
	if err != nil {
		t.Fatal(err)
	}
	wantJSON(t, "path", result, "1")
}

// wantInterrupted checks that a config that never ends by itself obeys its context.
func wantInterrupted(t *testing.T, source string) {
	t.Helper()
	write(t, config, source)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := jsonnet.Evaluate(ctx, config); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("%s: %v", source, err)
	}
}

func TestContextEndsAnEvaluation(t *testing.T) {
	inDir(t, nil)
	wantInterrupted(t, `jq('last(repeat(.))', 1)`)
	wantInterrupted(t, `local f(n) = if n == 0 then now() else f(n - 1) + f(n - 1); f(99)`)
}

func BenchmarkEvaluate(b *testing.B) {
	for _, handlers := range []int{1, 500, 5000} {
		b.Run(fmt.Sprint(handlers, "_handlers"), func(b *testing.B) {
			const handler = "{ name: md5('a'), match: { kind: env('KIND', 'a') }, command: ['cat', '-'], timeout: '5s' },\n"
			inDir(b, map[string]string{config: "{ request: { queue: 'q', api_key: must_env('KEY') }, handlers: [\n" + strings.Repeat(handler, handlers) + "] }"})
			for b.Loop() {
				if _, err := jsonnet.Evaluate(b.Context(), config, "request.api_key"); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestYAMLIsNamedAndItsCureWorks(t *testing.T) {
	inDir(t, map[string]string{"jobs.yaml": "a:\n  b: [1]\n", "flow.yml": "{a: b c}"})
	check(t, []example{
		{source: "# jobs\r\n\r\nrequest:\r\n  queue: jobs\r\n", err: "config.jsonnet looks like YAML"},
		{source: "---\nhandlers:\n- name: a\n", err: "looks like YAML"},
		{source: `import 'flow.yml'`, err: "flow.yml looks like YAML"},
		{source: `import 'jobs.yaml'`, err: `std.parseYaml(importstr "jobs.yaml")`},
		{source: `std.parseYaml(importstr "jobs.yaml")`, want: `{"a":{"b":[1]}}`},
	})
}
