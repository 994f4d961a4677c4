package recipe

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/subscriber/subscriber/internal/flow"
)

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
		line = strings.Trim(line, " -\n")
		if !strings.HasSuffix(line, "Of' failed") { // the lines below it say why
			faults = append(faults, strings.TrimPrefix(line, "at '': "))
		}
	}
	return cmp.Or(strings.Join(faults, "; "), heading)
}

func (r *Recipe) checkInput(run *flow.Run) (err error) {
	if r.schema == nil {
		return nil
	}
	defer func() {
		if recover() != nil { // as the validator does on a number such as 1e9999999
			err = errors.New("the input fails the schema: it has a value that cannot be checked")
		}
	}()
	input := run.Input
	if len(run.Data()) > len("[]") {
		input = run.Message()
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
