package slim

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/seq"
	"github.com/subscriber/subscriber/internal/text"
)

// printBody prints the exact bytes, except to a terminal.
func (in *invocation) printBody(body []byte) error {
	if isTerminal(in.app.Stdout) && len(body) > 0 {
		body = []byte(strings.TrimSuffix(text.Harmless(string(body), "\n\t"), "\n") + "\n")
	}
	_, err := in.app.Stdout.Write(body)
	return err
}

func encodeJSON(v any, indent string) (string, error) {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	err := encoder.Encode(v)
	return text.HarmlessJSON(strings.TrimSuffix(b.String(), "\n")), err
}

func (in *invocation) printJSON(v any) error {
	encoded, err := encodeJSON(v, "  ")
	if err == nil {
		_, err = fmt.Fprintln(in.app.Stdout, encoded)
	}
	return err
}

func brief(s string) string { return text.Shorten(strings.Join(strings.Fields(s), " "), 100) }

// stamp returns "" for no time.
func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

// printList prints values as they come: a JSON list with one on each line, or a table.
func printList[T any](in *invocation, values iter.Seq2[T, error], heading []string, cells func(T) []string) error {
	out := bufio.NewWriter(in.app.Stdout)
	t := text.NewTable(out)
	n := 0
	for value, err := range seq.Take(values, in.flags.limit) {
		var encoded string
		if err == nil && in.flags.json {
			encoded, err = encodeJSON(value, "")
		}
		n++
		switch {
		case err != nil:
			return err
		case in.flags.json && n == 1:
			_, _ = out.WriteString("[\n" + encoded)
		case in.flags.json:
			_, _ = out.WriteString(",\n" + encoded)
		case n == 1:
			t.Row(heading...)
			t.Row(cells(value)...)
		default:
			t.Row(cells(value)...)
		}
		if n%10_000 == 0 { // a table keeps its rows until then
			_ = t.Flush()
		}
	}
	switch {
	case in.flags.json && n == 0:
		_, _ = out.WriteString("[]\n")
	case in.flags.json:
		_, _ = out.WriteString("\n]\n")
	case n == 0:
		in.notef("There are none.")
	}
	return cmp.Or(t.Flush(), out.Flush())
}

// A progress is one line that is rewritten, on a terminal only.
type progress struct {
	w     io.Writer
	shown bool
}

func (in *invocation) newProgress() *progress {
	if !isTerminal(in.app.Stderr) {
		return &progress{}
	}
	return &progress{w: in.app.Stderr}
}

func (p *progress) show(format string, args ...any) {
	if p.w != nil {
		_, _ = fmt.Fprint(p.w, "\r\x1b[K", text.Shorten(text.Harmless(fmt.Sprintf(format, args...), ""), 74))
		p.shown = true
	}
}

func (p *progress) clear() {
	if p.shown {
		_, _ = fmt.Fprint(p.w, "\r\x1b[K")
		p.shown = false
	}
}
