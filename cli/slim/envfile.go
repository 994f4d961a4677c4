package slim

import (
	"errors"
	"fmt"
	"os"

	"github.com/subscriber/subscriber/internal/dotenv"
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

func readEnvFile(path string) (map[string]string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return dotenv.Parse(data)
}
