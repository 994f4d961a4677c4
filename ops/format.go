package ops

import (
	"bytes"
	"encoding/json"
	"html/template"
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
	"text":    func(limit int, s string) string { return text.Harmless(text.Shorten(s, limit), "\n\t") },
	"header":  mask.Masker{}.Named,
	"stamp":   func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"ago":     ago,
	"took":    text.Duration,
	"count":   func(counts map[recipe.State]int, state string) int { return counts[recipe.State(state)] },
	"add":     func(a, b int) int { return a + b },
	"json":    indent,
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

// indent leaves a long message as it is: indenting deep nesting multiplies its size.
func indent(message json.RawMessage) string {
	var buf bytes.Buffer
	if len(message) > 4<<10 || json.Indent(&buf, message, "", "  ") != nil {
		return string(message)
	}
	return buf.String()
}
