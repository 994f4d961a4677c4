// Package jsonnet evaluates configuration files, with the functions that docs/jsonnet.md lists.
package jsonnet

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	gojsonnet "github.com/google/go-jsonnet"
)

// maxDepth leaves room for a recursion over some thousands of handlers.
const maxDepth = 10_000

// Result is an evaluated file.
type Result struct {
	JSON []byte
	// Secrets holds every value that secret() returned, once each.
	Secrets []string
}

// Evaluate evaluates the file at path. Each call reads the file and its imports once.
//
// omit lists dotted paths, such as "request" or "request.api_key", that are left out of the
// result without being evaluated. Other fields can still refer to them. A path that leads
// through a list applies to each element, and one that is absent is ignored.
//
// Errors name the file, line and column, and hold no value of secret(). When ctx ends, Evaluate
// stops any function call and returns. The interpreter cannot be interrupted, so it runs on
// in the background until it ends or next calls a function.
func Evaluate(ctx context.Context, path string, omit ...string) (Result, error) {
	e := newEvaluation(ctx, path)
	result, err := await(ctx, func() (Result, error) { return e.run(omit) })
	if deadline, ok := ctx.Deadline(); ok && err != nil && !time.Now().Before(deadline) {
		<-ctx.Done() // a socket can notice the deadline before the context does
	}
	if err != nil && ctx.Err() != nil {
		// Wait out a call in progress, so that its command does not outlive the program.
		e.calling.Lock()
		defer e.calling.Unlock()
		return Result{}, fmt.Errorf("%s: %w", path, context.Cause(ctx))
	}
	return result, err
}

// evaluation is the state of one call of Evaluate.
type evaluation struct {
	ctx     context.Context
	path    string
	vm      *gojsonnet.VM
	calling sync.Mutex // held while a function runs
	imports map[string]*imported
	pipes   map[string][]byte
	secrets secrets
}

func newEvaluation(ctx context.Context, path string) *evaluation {
	e := &evaluation{
		ctx:     ctx,
		path:    path,
		vm:      gojsonnet.MakeVM(),
		imports: map[string]*imported{},
		pipes:   map[string][]byte{},
	}
	e.vm.MaxStack = maxDepth
	e.vm.Importer(e)
	e.vm.SetTraceOut(traceWriter{&e.secrets})
	for _, f := range functions {
		e.vm.NativeFunction(f.bind(e))
	}
	return e
}

// entryPoint copies the objects on the omitted paths. Hiding the fields in place would also
// hide them from a field such as `response: self.request`.
const entryPoint = `
local without(value, paths) =
  if paths == [] then value
  else if std.isArray(value) then [without(element, paths) for element in value]
  else if !std.isObject(value) then value
  else {
    [key]: without(value[key], [p[1:] for p in paths if p[0] == key && std.length(p) > 1])
    for key in std.objectFields(value)
    if std.count(paths, [key]) == 0
  };
local config = import 'config';
without(if std.isFunction(config) then config() else config, [std.split(p, '.') for p in %s])`

func (e *evaluation) run(omit []string) (Result, error) {
	// Loading it here keeps the error's chain, which the interpreter flattens to text.
	if _, err := e.load(asCode, e.path); err != nil {
		return Result{}, err
	}
	paths, err := json.Marshal(append([]string{}, omit...))
	if err != nil {
		return Result{}, err
	}
	node, err := gojsonnet.SnippetToAST("", fmt.Sprintf(entryPoint, paths))
	if err != nil {
		return Result{}, err
	}
	out, err := e.vm.Evaluate(node)
	if err != nil {
		return Result{}, e.explain(err)
	}
	return Result{JSON: []byte(out), Secrets: e.secrets.values}, nil
}

// await runs work that cannot be interrupted, and abandons it if ctx ends first.
func await[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var (
		value, zero T
		err         error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = work()
	}()
	select {
	case <-done:
		return value, err
	case <-ctx.Done():
		return zero, context.Cause(ctx)
	}
}
