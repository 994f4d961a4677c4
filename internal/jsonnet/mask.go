package jsonnet

import (
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
	"unicode"
)

// pieceSize is the shortest part of a secret that is masked. Errors often quote only a part:
// a shortened value, one line, or one field of a secret that holds JSON.
const pieceSize = 6

// mask hides the secrets in message, also as errors escape, trim or cut them.
func (s *secrets) mask(message string) string {
	pieces := map[string]bool{}
	for _, value := range s.values {
		quoted := strconv.Quote(value)
		forms := []string{value, strings.TrimSpace(value), quoted[1 : len(quoted)-1], jsonnetEscape(value), url.QueryEscape(value), url.PathEscape(value)}
		for _, form := range forms {
			size := min(pieceSize, len(form))
			for i := range len(form) - size + 1 {
				pieces[form[i:i+size]] = true
			}
		}
	}
	var out strings.Builder
	hiddenTo := -1
	for i := range len(message) {
		for end := i + 1; end <= min(i+pieceSize, len(message)); end++ {
			if pieces[message[i:end]] {
				if i > hiddenTo {
					out.WriteString("***")
				}
				hiddenTo = max(hiddenTo, end)
			}
		}
		if i >= hiddenTo {
			out.WriteByte(message[i])
		}
	}
	return strings.ToValidUTF8(out.String(), "") // a piece can end inside a character
}

// jsonnetEscape spells s as the interpreter does inside an array or object.
func jsonnetEscape(s string) string {
	var b strings.Builder
	for _, r := range s {
		if i := strings.IndexRune("\"\\\b\f\n\r\t", r); i >= 0 {
			b.WriteString(`\` + `"\bfnrt`[i:i+1])
		} else if unicode.IsControl(r) {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// traceWriter takes the lines of std.trace.
type traceWriter struct{ secrets *secrets }

func (w traceWriter) Write(line []byte) (int, error) {
	_, err := os.Stderr.WriteString(w.secrets.mask(string(line)))
	return len(line), err
}
