// Package text prepares text for people to read: it shortens, escapes and aligns it, and parses and prints durations.
package text

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// Tail returns at most the last n bytes of s, beginning at a character.
func Tail(s string, n int) string {
	if len(s) <= n {
		return s
	}
	s = s[len(s)-n:]
	for i := 1; i < utf8.UTFMax && s != "" && !utf8.RuneStart(s[0]); i++ {
		s = s[1:]
	}
	return s
}

// Shorten returns about n bytes of s: its start, which names a failure, and its
// end, where a command's last words are.
func Shorten(s string, n int) string {
	if len(s) <= n {
		return s
	}
	head := n / 4
	for head > 0 && !utf8.RuneStart(s[head]) {
		head--
	}
	return s[:head] + " … " + Tail(s, n-head)
}

// Harmless spells out what could steer a terminal or reorder text: control
// characters but those in keep, direction overrides, and bytes that are not UTF-8.
func Harmless(s, keep string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError && size == 1 || steers(r) && !strings.ContainsRune(keep, r) {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// HarmlessJSON escapes what JSON's encoder lets through of the characters that Harmless spells out.
func HarmlessJSON(encoded string) string {
	var b strings.Builder
	for {
		i := strings.IndexFunc(encoded, func(r rune) bool { return r > '~' && steers(r) })
		if i < 0 {
			return b.String() + encoded
		}
		r, size := utf8.DecodeRuneInString(encoded[i:])
		_, _ = fmt.Fprintf(&b, `%s\u%04x`, encoded[:i], r)
		encoded = encoded[i+size:]
	}
}

func steers(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// Digest returns a short name that depends on every part.
func Digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(h.Sum(nil)[:10])
}

// Suggest returns a hint that names the known word nearest to a mistyped one, or "".
func Suggest(word string, known []string) string {
	best, distance := "", min(len(word)/3+2, 4)
	for _, k := range known {
		if len(word) > len(k)+distance {
			continue
		}
		if d := levenshtein.ComputeDistance(word, k); d < distance {
			best, distance = k, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}
