package jsonnet

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/itchyny/gojq"
)

func jq(c call) (any, error) {
	query, err := gojq.Parse(c.text(0))
	if err != nil {
		return nil, fmt.Errorf("invalid query: %w", err)
	}
	var results []any
	size := 0
	outputs := query.RunWithContext(c.ctx, c.args[1])
	for output, ok := outputs.Next(); ok; output, ok = outputs.Next() {
		if err, failed := output.(error); failed {
			if halt, ok := errors.AsType[*gojq.HaltError](err); ok && halt.Value() == nil {
				break
			}
			return nil, err
		}
		// JSON measures the output, and turns big integers and NaN into values Jsonnet has.
		encoded, err := gojq.Marshal(output)
		if err != nil {
			return nil, err
		}
		size += len(encoded)
		if size > maxBytes {
			return nil, fmt.Errorf("the output is %w", errTooLarge)
		}
		var result any
		if err := json.Unmarshal(encoded, &result); err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	switch len(results) {
	case 0:
		return nil, nil
	case 1:
		return results[0], nil
	}
	return results, nil
}
