package slim

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"unicode/utf8"

	"github.com/hashicorp/go-envparse"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// An envFile sets variables of the process from a file of NAME=value lines.
type envFile struct {
	path string
	// original has, for each name that the file has set, the value before that, or nil.
	original map[string]*string
}

// apply reads the file. A variable that has left it since the last time gets its original value back.
func (e *envFile) apply() error {
	if e.path == "" {
		return nil
	}
	values, err := readEnvFile(e.path)
	if err != nil {
		return fmt.Errorf("--envfile %s: %w", e.path, err)
	}
	for name, value := range e.original {
		if _, stays := values[name]; stays {
			continue
		}
		if value == nil {
			err = errors.Join(err, os.Unsetenv(name))
		} else {
			err = errors.Join(err, os.Setenv(name, *value))
		}
	}
	if e.original == nil {
		e.original = map[string]*string{}
	}
	for name, value := range values {
		if _, known := e.original[name]; !known {
			e.original[name] = nil
			if before, set := os.LookupEnv(name); set {
				e.original[name] = &before
			}
		}
		err = errors.Join(err, os.Setenv(name, value))
	}
	return err
}

// unquotedHash finds a "#" inside a value. The parser would cut the value there, and a shell would not.
var unquotedHash = regexp.MustCompile(`(?m)^[^#=\n]*?([\w./]+)[ \t]*=([^"'#\n]*[^"'#\s])?#`)

func readEnvFile(path string) (map[string]string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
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
