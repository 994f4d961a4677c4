package subscriber

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/subscriber/subscriber/internal/proc"
	"github.com/subscriber/subscriber/internal/telemetry"
)

// maxVariable is Linux's limit on one "name=value", with its final NUL.
const maxVariable = 128 << 10

var (
	alwaysInherited = []string{"PATH", "HOME", "USER", "LANG", "LC_*", "TZ", "TMPDIR"}
	variableName    = strings.NewReplacer(".", "_", "-", "_")
)

func (e *Exec) prepareEnv() {
	patterns := slices.Concat(alwaysInherited, proc.Inherited, e.InheritEnv)
	e.baseEnv = []string{} // nil would mean all of ours
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if slices.ContainsFunc(patterns, func(pattern string) bool { ok, _ := path.Match(pattern, name); return ok }) {
			e.baseEnv = append(e.baseEnv, variable)
		}
	}
	for name, value := range e.Env {
		e.baseEnv = append(e.baseEnv, name+"="+value)
	}
}

// environment returns the variables of a command that is started for req.
func (e *Exec) environment(ctx context.Context, req *Request) ([]string, error) {
	env := slices.Clone(e.baseEnv)
	// Sorted, so that the same header always wins where two make one name.
	for _, key := range slices.Sorted(maps.Keys(req.Headers)) {
		variable := "SIMPLEMQ_HEADER_" + strings.ToUpper(variableName.Replace(key)) + "=" + req.Headers[key]
		problem := ""
		switch {
		case strings.Contains(key, "="):
			problem = `its name contains "="`
		case strings.Contains(variable, "\x00"):
			problem = "it contains a NUL byte"
		case len(variable) >= maxVariable:
			problem = fmt.Sprintf("it is too large: the limit is %d bytes", maxVariable)
		}
		if problem != "" {
			return nil, fmt.Errorf("header %.100q cannot be passed to a command: %s", key, problem)
		}
		env = append(env, variable)
	}
	for name, value := range attemptEnv(ctx, req) {
		env = append(env, name+"="+value)
	}
	return env, nil
}

// attemptEnv returns the variables that describe one attempt.
func attemptEnv(ctx context.Context, req *Request) map[string]string {
	env := map[string]string{"SIMPLEMQ_MESSAGE_ID": req.ID, "SIMPLEMQ_ATTEMPT": strconv.Itoa(req.Attempt)}
	for name, value := range telemetry.Headers(ctx) {
		env[strings.ToUpper(name)] = value
	}
	maps.Copy(env, req.Env)
	return env
}
