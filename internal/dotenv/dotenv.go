// Package dotenv reads files of NAME=value lines.
package dotenv

import (
	"bytes"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/hashicorp/go-envparse"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// unquotedHash finds a "#" inside a value. The parser would cut the value there, and a shell would not.
var unquotedHash = regexp.MustCompile(`(?m)^[^#=\n]*?([\w./]+)[ \t]*=([^"'#\n]*[^"'#\s])?#`)

// Parse returns the variables, and refuses a value that it could only return cut short.
func Parse(data []byte) (map[string]string, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	if match := unquotedHash.FindSubmatch(data); match != nil {
		return nil, fmt.Errorf(`the value of %s has a "#": put the value in quotes, or a space before a comment`, match[1])
	}
	values, err := envparse.Parse(bytes.NewReader(data))
	for name, value := range values {
		// The parser also drops the last byte of a value such as "café" that a comment follows.
		if !utf8.ValidString(value) {
			return nil, fmt.Errorf("the value of %s cannot be read: save the file as UTF-8, and put a comment on a line of its own", name)
		}
	}
	return values, err
}
