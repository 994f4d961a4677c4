package jsonnet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	gojsonnet "github.com/google/go-jsonnet"
	"github.com/google/go-jsonnet/ast"
)

// function is one function that a config can call.
type function struct {
	name    string
	params  []param
	timeout time.Duration // zero if it cannot block
	run     func(call) (any, error)
}

type param struct {
	name  string
	check func(name string, value any) error
}

// call holds checked arguments. The accessors give the zero value for null.
type call struct {
	*evaluation
	ctx  context.Context
	args []any
}

func (c call) text(i int) string {
	s, _ := c.args[i].(string)
	return s
}

func (c call) texts(i int) []string {
	items, _ := c.args[i].([]any)
	out := make([]string, len(items))
	for j, item := range items {
		out[j] = item.(string)
	}
	return out
}

func (c call) pairs(i int) map[string]string {
	fields, _ := c.args[i].(map[string]any)
	out := make(map[string]string, len(fields))
	for key, value := range fields {
		out[key] = value.(string)
	}
	return out
}

// expression is the Jsonnet code behind the bare name and the field of armed.libsonnet.
func (f function) expression() string {
	if f.name == "env" { // a native function cannot have an optional parameter
		return "function(name, default='') std.native('env')(name, default)"
	}
	return "std.native('" + f.name + "')"
}

func (f function) bind(e *evaluation) *gojsonnet.NativeFunction {
	native := &gojsonnet.NativeFunction{Name: f.name}
	for _, p := range f.params {
		native.Params = append(native.Params, ast.Identifier(p.name))
	}
	native.Func = func(args []any) (any, error) {
		value, err := f.invoke(e, args)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.name, err)
		}
		return value, nil
	}
	return native
}

func (f function) invoke(e *evaluation, args []any) (any, error) {
	e.calling.Lock()
	defer e.calling.Unlock()
	ctx := e.ctx
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for i, p := range f.params {
		if err := p.check(p.name, args[i]); err != nil {
			return nil, err
		}
	}
	if f.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = withTimeout(ctx, f.timeout)
		defer cancel()
	}
	value, err := f.run(call{e, ctx, args})
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return value, err
}

func anything(string, any) error { return nil }

func isText(name string, value any) error { return is[string](name, value) }

func isNumber(name string, value any) error { return is[float64](name, value) }

func isTexts(name string, value any) error {
	items, _ := value.([]any)
	for i, item := range items {
		if err := isText(fmt.Sprintf("%s[%d]", name, i), item); err != nil {
			return err
		}
	}
	return is[[]any](name, value)
}

func isPairs(name string, value any) error {
	fields, _ := value.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if err := isText(name+"."+key, fields[key]); err != nil {
			return err
		}
	}
	return is[map[string]any](name, value)
}

// optional also lets null through.
func optional(name string, check func(string, any) error) param {
	return param{name, func(name string, value any) error {
		if value == nil {
			return nil
		}
		return check(name, value)
	}}
}

// text declares string parameters.
func text(names ...string) []param {
	params := make([]param, len(names))
	for i, name := range names {
		params[i] = param{name, isText}
	}
	return params
}

func is[T any](name string, value any) error {
	if want, ok := value.(T); !ok {
		return fmt.Errorf("%s must be %s, not %s", name, typeName(want), typeName(value))
	}
	return nil
}

func typeName(value any) string {
	switch value.(type) {
	case string:
		return "a string"
	case float64:
		return "a number"
	case bool:
		return "a boolean"
	case []any:
		return "an array"
	case map[string]any:
		return "an object"
	}
	return "null"
}

// arrayOf builds the only kind of slice that the interpreter takes.
func arrayOf[T, V any](items []T, convert func(T) V) []any {
	out := make([]any, len(items))
	for i, item := range items {
		out[i] = convert(item)
	}
	return out
}

func array(items []string) []any {
	return arrayOf(items, func(s string) string { return s })
}
