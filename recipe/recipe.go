package recipe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/store"
)

// Limits that hold on every store.
const (
	// MaxMessage is the size in bytes, as compact JSON, of a run's input, data and signals together.
	MaxMessage = flow.MaxMessage
	// MaxChildren is how many runs one step may start.
	MaxChildren = 1_000_000

	maxName  = 100
	maxNames = 32 << 10 // of a recipe's steps together
)

// A Recipe is a named sequence of steps. It must not change once an engine has it.
type Recipe struct {
	name          string
	trigger       bool
	steps         []*StepSpec
	unrecoverable *StepSpec
	removed       []string
	deadline      time.Duration
	schema        *jsonschema.Schema
	err           error

	// declared means that its steps are in another program.
	declared bool
	signals  []string

	// These take the run's message. A key of "" is none, and so is a priority that is not ok.
	key      func(ctx context.Context, message []byte) (string, error)
	priority func(ctx context.Context, message []byte) (priority int, ok bool, err error)
}

// New returns a recipe. Its faults are reported by the engine that it is added to. See also [Of].
func New(name string, steps ...*StepSpec) *Recipe { return &Recipe{name: name, steps: steps} }

// Trigger returns a named trigger: a recipe of one step, which starts other
// runs by appending [Sequence]. An engine knows it as "trigger." and the step's name.
func Trigger(step *StepSpec) *Recipe {
	r := New(flow.TriggerPrefix+step.name, step)
	r.trigger = true
	return r
}

// Name returns the name that the recipe's runs are started by.
func (r *Recipe) Name() string { return r.name }

// OnUnrecoverable names the step that runs in place of the remaining ones when a
// step returns [subscriber.Unrecoverable], or after a failure has been undone.
// The run then ends as [Failed].
func (r *Recipe) OnUnrecoverable(step *StepSpec) *Recipe {
	r.unrecoverable = step
	return r
}

// Deadline limits how long after its start a run may go on. Its step is then cancelled, and is unrecoverable.
func (r *Recipe) Deadline(d time.Duration) *Recipe {
	r.deadline = d
	return r
}

// Removed names the steps that the recipe once had, so that runs in flight pass
// them by. Without this, such runs wait for a worker that still has the step.
func (r *Recipe) Removed(steps ...string) *Recipe {
	for _, name := range steps {
		r.removed = append(r.removed, stepName(name))
	}
	return r
}

// accept computes a run's key and priority, or says why the recipe refuses its input.
func (r *Recipe) accept(ctx context.Context, run *flow.Run) (checked flow.Checked, err error) {
	if r.schema == nil && r.key == nil && r.priority == nil {
		return checked, nil
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the key or the priority panicked: %v", p)
		}
	}()
	if err := r.checkInput(run); err != nil {
		return checked, err
	}
	message := run.Message()
	if r.key != nil {
		checked.Key, err = r.key(ctx, message)
		if err != nil {
			return checked, fmt.Errorf("cannot compute the key: %w", err)
		}
	}
	if r.priority != nil {
		checked.Priority, checked.HasPriority, err = r.priority(ctx, message)
		if err != nil {
			return checked, fmt.Errorf("cannot compute the priority: %w", err)
		}
	}
	if checked.Priority < 0 || checked.Priority > store.MaxPriority {
		return checked, fmt.Errorf("the priority is %d, and must be from 0 to %d", checked.Priority, store.MaxPriority)
	}
	return checked, nil
}

// named returns the steps with the unrecoverable handler.
func (r *Recipe) named() []*StepSpec {
	if r.unrecoverable == nil {
		return r.steps
	}
	return append(slices.Clip(r.steps), r.unrecoverable)
}

// check reports every fault of the recipe.
func (r *Recipe) check(declared func(queue string) bool) error {
	errs := []error{r.err}
	if !r.trigger {
		errs = append(errs, checkName(r.name))
	}
	switch {
	case !r.trigger && strings.HasPrefix(r.name, flow.TriggerPrefix):
		errs = append(errs, fmt.Errorf("only a trigger's name may begin with %q", flow.TriggerPrefix))
	case len(r.steps) == 0 && !r.declared:
		errs = append(errs, errors.New("it has no steps"))
	case r.deadline < 0:
		errs = append(errs, errors.New("its deadline cannot be negative"))
	case r.unrecoverable != nil && !r.unrecoverable.isPlainCall():
		errs = append(errs, errors.New("its unrecoverable handler cannot wait, or have a condition, an undo or a pivot"))
	}

	seen, size := map[string]bool{}, 0
	for _, s := range r.named() {
		err := s.check(declared)
		if seen[s.name] {
			err = errors.New("the name is a duplicate")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("step %q: %w", s.name, err))
		}
		seen[s.name] = true
		size += len(s.name) + 1
	}
	for _, name := range slices.Concat(r.removed, r.signals) {
		err := checkName(name)
		if seen[name] {
			err = errors.New("it is removed, but is still a step")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%q: %w", name, err))
		}
		size += len(name) + 1
	}
	if size > maxNames {
		errs = append(errs, fmt.Errorf("its step names take more than %d bytes", maxNames))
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
