package ops

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html/template"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/deadlist"
	"github.com/subscriber/subscriber/internal/mask"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/recipe"
)

var formats = template.FuncMap{
	"states":  recipe.States,
	"reasons": func() []subscriber.Reason { return deadlist.Reasons },
	"text":    shown,
	"start":   firstCharacters,
	"gist":    gist,
	"header":  mask.Masker{}.Named,
	"stamp":   func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"ago":     ago,
	"took":    text.Duration,
	"number":  number[int],
	"total":   number[int64],
	"counted": counted,
	"list":    func(names []string) string { return shown(2000, strings.Join(names, ", ")) },
	"size":    size,
	"json":    func(message json.RawMessage) string { return indent(message) },
}

// shown returns about limit bytes of a user's text, with nothing in it that could reorder the page.
func shown(limit int, s string) string {
	return text.Harmless(strings.ReplaceAll(text.Shorten(s, limit), "\r\n", "\n"), "\n\t")
}

// firstCharacters returns the first characters of a user's text, as one line.
func firstCharacters(characters int, s string) string {
	cut := fmt.Sprintf("%.*s", characters, s)
	if len(cut) < len(s) {
		cut += "…"
	}
	return text.Harmless(strings.Join(strings.Fields(cut), " "), "")
}

// gist returns the lines of a cause that say what went wrong. Languages differ
// on whether those come first or last, but all of them indent the stack between.
func gist(cause string) string {
	var lines []string
	for line := range strings.Lines(cause) {
		if strings.TrimSpace(line) != "" && line[0] != ' ' && line[0] != '\t' {
			lines = append(lines, text.Shorten(strings.TrimSpace(line), 300))
		}
	}
	if len(lines) == 0 {
		return shown(300, cause)
	}
	if len(lines) > 4 {
		lines = slices.Concat(lines[:1], []string{"…"}, lines[len(lines)-3:])
	}
	return text.Harmless(strings.Join(lines, "\n"), "\n\t")
}

func ago(t time.Time) string {
	d := time.Since(t).Truncate(time.Second)
	switch {
	case d == 0:
		return "now"
	case d < 0:
		return "in " + text.Duration(-d)
	}
	return text.Duration(d) + " ago"
}

// number groups the digits of a count.
func number[N int | int64](n N) string {
	digits := strconv.FormatInt(int64(n), 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// counted returns a count with its noun.
func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(n) + " " + noun + "s"
}

// atLeast returns a count that stopped at limit.
func atLeast(n, limit int, noun string) string {
	if n >= limit {
		return number(limit) + "+ " + noun + "s"
	}
	return counted(n, noun)
}

func size(n int) string {
	switch {
	case n >= 1e6:
		return fmt.Sprintf("%.1f MB", float64(n)/1e6)
	case n >= 1e3:
		return fmt.Sprintf("%.1f KB", float64(n)/1e3)
	}
	return counted(n, "byte")
}

// indent leaves long JSON as it is: indenting deep nesting multiplies its size.
func indent(data []byte) string {
	var buf bytes.Buffer
	if len(data) > 4<<10 || json.Indent(&buf, data, "", "  ") != nil {
		return string(data)
	}
	return buf.String()
}
