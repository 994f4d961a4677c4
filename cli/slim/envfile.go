package slim

import (
	"errors"
	"fmt"
	"os"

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
	file, err := os.Open(e.path)
	if err != nil {
		return fmt.Errorf("--envfile: %w", err)
	}
	defer file.Close()
	values, err := envparse.Parse(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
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
