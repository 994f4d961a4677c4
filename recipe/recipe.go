package recipe

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Limits that hold on every store.
const (
	// MaxMessage is the size in bytes, as compact JSON, of a run's input and data together.
	MaxMessage = 900 << 10
	// MaxChildren is how many runs one step may start.
	MaxChildren = 1_000_000

	maxDepth = 200
	maxName  = 100
	maxID    = 256
	maxPlan  = 32 << 10
)

// Runs of a named trigger are runs of a recipe with this prefix.
const triggerPrefix = "trigger."

// A Recipe is a named sequence of steps. It must not change once an engine has it.
type Recipe struct {
	name          string
	trigger       bool
	steps         []*StepSpec
	unrecoverable *StepSpec
	schema        *jsonschema.Schema
	err           error

	plan  []byte
	index map[string]int
}

// New returns a recipe. Its faults are reported by the engine that it is added to.
func New(name string, steps ...*StepSpec) *Recipe {
	r := &Recipe{name: name, steps: steps, index: map[string]int{}}
	names := make([]string, len(steps))
	for i, s := range steps {
		names[i], r.index[s.name] = s.name, i
	}
	r.plan = joinPlan(names)
	return r
}

// Trigger returns a named trigger: a recipe of one step, which starts other
// runs by appending [Sequence]. An engine knows it as "trigger." and the step's name.
func Trigger(step *StepSpec) *Recipe {
	r := New(triggerPrefix+step.name, step)
	r.trigger = true
	return r
}

// Name returns the name that the recipe's runs are started by.
func (r *Recipe) Name() string { return r.name }

// OnUnrecoverable names the step that runs in place of the remaining ones when
// a step returns [subscriber.Unrecoverable]. The run then counts as done.
func (r *Recipe) OnUnrecoverable(step *StepSpec) *Recipe {
	r.unrecoverable = step
	return r
}

// Schema makes a run dead at once unless its input satisfies a JSON Schema.
// The schema cannot refer to other files or URLs.
func (r *Recipe) Schema(schema json.RawMessage) *Recipe {
	r.schema, r.err = compileSchema(schema)
	return r
}

// CheckSchema reports a schema that [Recipe.Schema] cannot use.
func CheckSchema(schema json.RawMessage) error {
	_, err := compileSchema(schema)
	return err
}

func compileSchema(schema json.RawMessage) (*jsonschema.Schema, error) {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(schema))
	if err != nil {
		return nil, fmt.Errorf("the schema is not JSON: %w", err)
	}
	const location = "recipe:///schema"
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	if err := compiler.AddResource(location, document); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile(location)
	if err != nil {
		return nil, errors.New("the schema is not valid: " + faultsOf(err))
	}
	return compiled, nil
}

// faultsOf puts the validator's list of faults on one line, without its heading.
func faultsOf(err error) string {
	heading, list, _ := strings.Cut(err.Error(), "\n")
	var faults []string
	for line := range strings.Lines(list) {
		if line = strings.Trim(line, " -\n"); !strings.HasSuffix(line, "Of' failed") { // the lines below it say why
			faults = append(faults, strings.TrimPrefix(line, "at '': "))
		}
	}
	return cmp.Or(strings.Join(faults, "; "), heading)
}

func (r *Recipe) validate(run *run) (err error) {
	if r.schema == nil {
		return nil
	}
	defer func() {
		if recover() != nil { // as the validator does on a number such as 1e9999999
			err = errors.New("the input fails the schema: it has a value that cannot be checked")
		}
	}()
	input := run.input
	if len(run.data) > 0 {
		input = run.message()
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(input))
	if err == nil {
		err = r.schema.Validate(value)
	}
	if err != nil {
		return errors.New("the input fails the schema: " + faultsOf(err))
	}
	return nil
}

// all returns the steps with the unrecoverable handler.
func (r *Recipe) all() []*StepSpec {
	if r.unrecoverable == nil {
		return r.steps
	}
	return append(r.steps[:len(r.steps):len(r.steps)], r.unrecoverable)
}

func (r *Recipe) check(declared func(queue string) bool) error {
	errs := []error{r.err}
	if !r.trigger {
		errs = append(errs, checkName(r.name))
	}
	switch {
	case !r.trigger && strings.HasPrefix(r.name, triggerPrefix):
		errs = append(errs, fmt.Errorf("only a trigger's name may begin with %q", triggerPrefix))
	case len(r.steps) == 0:
		errs = append(errs, errors.New("it has no steps"))
	case len(r.plan) > maxPlan:
		errs = append(errs, fmt.Errorf("its step names take more than %d bytes", maxPlan))
	}
	seen := map[string]bool{}
	for _, s := range r.all() {
		err := checkName(s.name)
		switch {
		case seen[s.name]:
			err = errors.New("the name is a duplicate")
		case !declared(s.queue):
			err = fmt.Errorf("queue %q is not declared", s.queue)
		case s.timeout < 0 || min(int64(s.retry.MaxAttempts), int64(s.retry.Backoff), int64(s.retry.MaxBackoff)) < 0:
			err = errors.New("its timeout and retry policy cannot be negative")
		}
		if seen[s.name] = true; err != nil {
			errs = append(errs, fmt.Errorf("step %q: %w", s.name, err))
		}
	}
	return errors.Join(errs...)
}

func checkName(name string) error {
	if !printable(name, maxName) || strings.Contains(name, "/") {
		return fmt.Errorf(`a name has 1 to %d bytes of text, without "/" or control characters`, maxName)
	}
	return nil
}

func printable(s string, limit int) bool {
	return s != "" && len(s) <= limit && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}
