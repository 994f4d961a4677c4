// Package search finds the text that an operator typed in IDs, causes, headers and bodies.
package search

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// A Query is text to look for in any letter case, also where JSON has escaped
// it. The zero Query is in everything. It is safe for concurrent use.
type Query struct {
	ascii   []byte         // in lower case; nil if the text has other characters
	pattern *regexp.Regexp // slower; nil if ascii finds every spelling
}

const maxLength = 1000

// Check refuses text that is too long to search for.
func Check(text string) error {
	if len(text) > maxLength {
		return fmt.Errorf("the search text has %d bytes, and the limit is %d", len(text), maxLength)
	}
	return nil
}

// New returns the query for a text, without the space around it.
func New(text string) Query {
	text = strings.TrimSpace(text)
	var q Query
	if text == "" {
		return q
	}
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		q.ascii = []byte(strings.ToLower(text))
	}
	if strings.ContainsFunc(text, escapable) {
		var pattern strings.Builder
		for _, r := range text {
			pattern.WriteString(spellings(r))
		}
		q.pattern = regexp.MustCompile("(?i)" + pattern.String())
	}
	return q
}

// escapable reports whether common JSON encoders write the character as an escape.
func escapable(r rune) bool {
	return r >= utf8.RuneSelf || strings.ContainsRune(`"\/<>&'+`, r)
}

// spellings returns a pattern for a character as itself, and as JSON escapes in each of its cases.
func spellings(r rune) string {
	literal := regexp.QuoteMeta(string(r))
	if !escapable(r) {
		return literal
	}
	pattern := `(?:\\?` + literal
	for variant := unicode.SimpleFold(r); ; variant = unicode.SimpleFold(variant) {
		pattern += "|"
		for _, unit := range utf16.AppendRune(nil, variant) {
			pattern += fmt.Sprintf(`\\u%04x`, unit)
		}
		if variant == r {
			return pattern + ")"
		}
	}
}

// Empty reports whether there is nothing to look for.
func (q Query) Empty() bool { return q.ascii == nil && q.pattern == nil }

// In reports whether the text is in data, which it does not copy.
func (q Query) In(data []byte) bool {
	if q.ascii == nil {
		return q.pattern == nil || q.pattern.Match(data)
	}
	if containsFold(data, q.ascii) {
		return true
	}
	return q.pattern != nil && bytes.IndexByte(data, '\\') >= 0 && q.pattern.Match(data)
}

// InAny reports whether the text is in one of the strings.
func (q Query) InAny(texts ...string) bool {
	for _, text := range texts {
		if q.In([]byte(text)) {
			return true
		}
	}
	return false
}

func containsFold(data, lower []byte) bool {
	for i := 0; i+len(lower) <= len(data); i++ {
		// Setting this bit makes the two cases of an ASCII letter equal.
		if data[i]|0x20 == lower[0]|0x20 && bytes.EqualFold(data[i:i+len(lower)], lower) {
			return true
		}
	}
	return false
}
