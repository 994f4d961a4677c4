// Package expr compiles and evaluates the jq expressions of a config. An
// expression sees only its subject, and is bounded in time and output.
package expr

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/itchyny/gojq"
)

const (
	timeLimit = time.Second
	maxSource = 16 << 10
	maxOutput = 16 << 20
)

// An Expr is a compiled expression. It is safe for concurrent use.
type Expr struct {
	source string
	code   *gojq.Code
	reads  *selection
}

// Compile returns the expression, or an error that says what is wrong with it.
func Compile(source string) (*Expr, error) {
	if len(source) > maxSource {
		return nil, fmt.Errorf("is longer than %d bytes", maxSource)
	}
	query, err := gojq.Parse(source)
	if bad, ok := errors.AsType[*gojq.ParseError](err); ok {
		return nil, fmt.Errorf("is not a jq expression: %w, at byte %d", err, bad.Offset)
	} else if err != nil {
		return nil, err
	}
	if query.Term == nil && query.Left == nil {
		return nil, errors.New("is empty; write a jq expression such as '.id', or leave the key out")
	}
	reads := new(selection)
	reads.addQuery(query)
	if err := restrict(query); err != nil {
		return nil, err
	}
	code, err := gojq.Compile(query, gojq.WithFunction(checkFactors, 0, 0, refuseHugeRepeat))
	if err != nil {
		return nil, fmt.Errorf("is not a jq expression: %w%s", err, forgottenDot(query))
	}
	return &Expr{source: source, code: code, reads: reads}, nil
}

// forgottenDot returns a hint for an expression that begins with a bare name.
func forgottenDot(q *gojq.Query) string {
	for q.Left != nil {
		q = q.Left
	}
	if q.Term.Func == nil || len(q.Term.Func.Args) > 0 || q.Term.Func.Name[0] == '$' {
		return ""
	}
	return fmt.Sprintf(`; a field is written .%s, and text "%[1]s"`, q.Term.Func.Name)
}

// UnmarshalJSON compiles a string. A number or a boolean stands for itself.
func (e *Expr) UnmarshalJSON(data []byte) error {
	source := string(data)
	switch data[0] {
	case '"':
		if err := json.Unmarshal(data, &source); err != nil {
			return err
		}
	case '{', '[':
		return errors.New("must be a jq expression in a string, such as '.id'")
	}
	compiled, err := Compile(source)
	if err != nil {
		return err
	}
	*e = *compiled
	return nil
}

// String returns the expression as it was written.
func (e *Expr) String() string { return e.source }

// Constant reports whether the expression reads nothing of its subject.
func (e *Expr) Constant() bool { return !e.reads.whole && len(e.reads.fields) == 0 }

// Fields returns the members of its subject that the expression plainly names, in order.
func (e *Expr) Fields() []string { return slices.Sorted(maps.Keys(e.reads.fields)) }

// Holds reports whether the expression has a result other than false and null.
func (e *Expr) Holds(s Subject) (bool, error) {
	results, err := e.results(s, 1, func(v any) bool { return v != nil && v != false })
	return len(results) > 0, err
}

// JSON returns the result, encoded. No result is null.
func (e *Expr) JSON(s Subject) (json.RawMessage, error) {
	v, err := e.one(s)
	if err != nil {
		return nil, err
	}
	return e.encode(v)
}

// Text returns a string as it is, null and no result as "", and any other result as JSON.
func (e *Expr) Text(s Subject) (string, error) {
	v, err := e.one(s)
	if err != nil || v == nil {
		return "", err
	}
	if text, ok := v.(string); ok && len(text) <= maxOutput {
		return text, nil
	}
	encoded, err := e.encode(v)
	return string(encoded), err
}

// Int returns a whole number from least to most. ok is false for null and for no result.
func (e *Expr) Int(s Subject, least, most int) (n int, ok bool, err error) {
	v, err := e.one(s)
	if err != nil || v == nil {
		return 0, false, err
	}
	f, isNumber := gojq.ToFloat64(v)
	if !isNumber || f != math.Trunc(f) || f < float64(least) || f > float64(most) {
		return 0, false, e.errorf("gives %s, not a whole number from %d to %d", gojq.Preview(v), least, most)
	}
	return int(f), true, nil
}

// Time returns a result that is a time in RFC 3339.
func (e *Expr) Time(s Subject) (time.Time, error) {
	v, err := e.one(s)
	if err != nil {
		return time.Time{}, err
	}
	text, _ := v.(string)
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return t, e.errorf(`gives %s, not a time in RFC 3339 such as "2030-01-31T09:00:00Z"`, gojq.Preview(v))
	}
	return t, nil
}

func (e *Expr) one(s Subject) (any, error) {
	results, err := e.results(s, 2, func(any) bool { return true })
	switch {
	case err != nil || len(results) == 0:
		return nil, err
	case len(results) > 1:
		return nil, e.errorf("has more than one result")
	}
	return results[0], nil
}

// results returns the first wanted results, up to limit.
func (e *Expr) results(s Subject, limit int, wanted func(any) bool) ([]any, error) {
	input := s.decode(e.reads)
	results, err := e.run(input, limit, wanted)
	if errors.Is(err, context.DeadlineExceeded) {
		// A machine that stalled once must not fail the message.
		results, err = e.run(input, limit, wanted)
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return nil, e.errorf("takes longer than %s", timeLimit)
	case err != nil:
		return nil, e.errorf("fails: %.500s", err)
	}
	return results, nil
}

func (e *Expr) run(input any, limit int, wanted func(any) bool) (results []any, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeLimit)
	defer cancel()
	outputs := e.code.RunWithContext(ctx, input)
	for len(results) < limit {
		v, more := outputs.Next()
		if !more {
			break
		}
		if err, failed := v.(error); failed {
			return nil, err
		}
		if wanted(v) {
			results = append(results, v)
		}
	}
	return results, nil
}

func (e *Expr) encode(v any) ([]byte, error) {
	if roomAfter(v, maxOutput, 0) < 0 {
		return nil, e.errorf("gives more than %d bytes, or nests deeper than %d", maxOutput, maxDepth)
	}
	return gojq.Marshal(v)
}

func (e *Expr) errorf(format string, args ...any) error {
	return fmt.Errorf("the expression %.200q %s", e.source, fmt.Sprintf(format, args...))
}
