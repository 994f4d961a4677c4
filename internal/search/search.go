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
	plain   []byte         // the longest part of the text that has one spelling, but for letter case
	pattern *regexp.Regexp // every spelling of the text, which is slow to match; nil if plain is all of it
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
	for part := range strings.FieldsFuncSeq(text, escapable) {
		if len(part) > len(q.plain) {
			q.plain = []byte(part)
		}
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
	return r < ' ' || r >= utf8.RuneSelf || strings.ContainsRune(`"\/<>&'+`, r)
}

// spellings returns a pattern for a character as itself, and as JSON escapes in each of its cases.
func spellings(r rune) string {
	literal := regexp.QuoteMeta(string(r))
	if !escapable(r) {
		return literal
	}
	pattern := `(?:\\?` + literal
	if i := strings.IndexRune("\b\f\n\r\t", r); i >= 0 {
		pattern += `|\\` + "bfnrt"[i:i+1]
	}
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
func (q Query) Empty() bool { return q.plain == nil && q.pattern == nil }

// In reports whether the text is in data, which it does not copy.
func (q Query) In(data []byte) bool {
	return containsFold(data, q.plain) && (q.pattern == nil || q.pattern.Match(data))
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

func containsFold(data, ascii []byte) bool {
	if len(ascii) == 0 {
		return true
	}
	for i := 0; i+len(ascii) <= len(data); i++ {
		// Setting this bit makes the two cases of an ASCII letter equal.
		if data[i]|0x20 == ascii[0]|0x20 && bytes.EqualFold(data[i:i+len(ascii)], ascii) {
			return true
		}
	}
	return false
}
