package jsonnet

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	gojsonnet "github.com/google/go-jsonnet"
	"github.com/google/go-jsonnet/ast"
)

const (
	maxPlaces   = 5
	maxKeyParts = 10
)

type syntaxError interface {
	error
	Loc() ast.LocationRange
}

// explain rewrites an error of the interpreter in terms of the user's files. It does not wrap
// err, whose text may hold a secret.
func (e *evaluation) explain(err error) error {
	message, key := err.Error(), ""
	var places []string
	visit := func(loc ast.LocationRange) {
		if place, ok := e.place(loc); ok && len(places) < maxPlaces && !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	if syntax, ok := errors.AsType[syntaxError](err); ok {
		loc := syntax.Loc()
		message = strings.TrimSpace(strings.TrimPrefix(message, loc.String()))
		visit(loc)
	} else if failure, ok := errors.AsType[gojsonnet.RuntimeError](err); ok {
		message = failure.Msg
		key = keyPath(failure.StackTrace)
		for _, frame := range slices.Backward(failure.StackTrace) {
			visit(frame.Loc)
		}
	}
	if message == "max stack frames exceeded." {
		message = fmt.Sprintf("endless recursion, or more than %d nested calls", maxDepth)
	}
	if len(places) == 0 {
		places = []string{e.path}
		if key != "" {
			message = key + ": " + message
		}
	}
	places[0] += ": " + e.secrets.mask(message)
	return errors.New(strings.Join(places, "\n\tfrom "))
}

// place gives loc as file:line:column, unless it lies in code that the user did not write.
func (e *evaluation) place(loc ast.LocationRange) (string, bool) {
	file, ok := e.imports[loc.FileName]
	if !ok || !loc.IsSet() {
		return "", false
	}
	at := loc.Begin
	if at.Line == 1 {
		at.Column -= file.prelude
	}
	return fmt.Sprintf("%s:%d:%d", loc.FileName, at.Line, at.Column), at.Column > 0
}

// keyPath names the value that was being written out, for errors that have no place.
func keyPath(trace []gojsonnet.TraceFrame) string {
	var parts []string
	for _, frame := range trace {
		if quoted, ok := strings.CutPrefix(frame.Loc.FileName, "Field "); ok {
			name, _ := strconv.Unquote(quoted)
			parts = append(parts, "."+name)
		} else if index, ok := strings.CutPrefix(frame.Loc.FileName, "Array element "); ok {
			parts = append(parts, "["+index+"]")
		}
	}
	if len(parts) > maxKeyParts {
		parts = append(parts[:maxKeyParts], "...")
	}
	return strings.TrimPrefix(strings.Join(parts, ""), ".")
}

// yamlStart matches a text whose first line, after any comments, is a document marker or a key outside braces.
var yamlStart = regexp.MustCompile(`\A(\s*#.*\n)*\s*(---|%YAML|(- +)?["']?[\w.-]+["']?:\s)`)

// hintAtYAML adds the cause and the cure to the syntax error of a file that is YAML.
func hintAtYAML(err error, path string, source []byte) error {
	extension := strings.ToLower(filepath.Ext(path))
	if extension != ".yaml" && extension != ".yml" && !yamlStart.Match(source) {
		return err
	}
	return fmt.Errorf("%s looks like YAML, but a config is Jsonnet or JSON: write it as { key: 'value' }, with braces and commas, "+
		"or keep the YAML and use a Jsonnet file that says std.parseYaml(importstr %q)\n\tas Jsonnet: %w", path, filepath.Base(path), err)
}
