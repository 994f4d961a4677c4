package command

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/subscriber/subscriber/internal/attempt"
	"github.com/subscriber/subscriber/internal/proc"
)

const (
	// maxVariable is Linux's limit on one "name=value", with its final NUL.
	maxVariable = 128 << 10

	// Each header goes by simplemq-subscriber's name and by mqsubscriber's.
	headerPrefix      = "SIMPLEMQ_HEADER_"
	shortHeaderPrefix = "MQ_HEADER_"
)

var (
	alwaysInherited = []string{"PATH", "HOME", "USER", "LANG", "LC_*", "TZ", "TMPDIR"}
	variableName    = strings.NewReplacer(".", "_", "-", "_")
)

// baseEnvironment returns the variables that do not depend on a message.
func baseEnvironment(spec Spec) []string {
	patterns := slices.Concat(alwaysInherited, proc.Inherited, spec.InheritEnv)
	env := []string{} // nil would mean all of ours
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		matches := func(pattern string) bool {
			ok, _ := path.Match(pattern, name)
			return ok
		}
		if slices.ContainsFunc(patterns, matches) {
			env = append(env, variable)
		}
	}
	for name, value := range spec.Env {
		env = append(env, name+"="+value)
	}
	return env
}

// environment returns the variables of a program that is started for one attempt.
func environment(ctx context.Context, base []string, in *attempt.Input) ([]string, error) {
	env := slices.Clone(base)
	headers := in.Message.Headers
	// Sorted, so that the same header always wins where two make one name.
	for _, key := range slices.Sorted(maps.Keys(headers)) {
		assignment := strings.ToUpper(variableName.Replace(key)) + "=" + headers[key]
		problem := ""
		switch {
		case strings.Contains(key, "="):
			problem = `its name contains "="`
		case strings.Contains(assignment, "\x00"):
			problem = "it contains a NUL byte"
		case len(headerPrefix)+len(assignment) >= maxVariable:
			problem = fmt.Sprintf("it is too large: the limit is %d bytes", maxVariable)
		}
		if problem != "" {
			return nil, fmt.Errorf("header %.100q cannot be passed to a command: %s", key, problem)
		}
		env = append(env, headerPrefix+assignment, shortHeaderPrefix+assignment)
	}
	for name, value := range in.Variables(ctx) {
		env = append(env, name+"="+value)
	}
	return env, nil
}
