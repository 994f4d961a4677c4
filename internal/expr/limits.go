package expr

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/itchyny/gojq"
)

const (
	maxDepth     = 10_000 // as in encoding/json
	checkFactors = "_check_factors"
)

// boundedProducts are "*" and "*=" with a check, since jq repeats a string that is multiplied:
// a message could otherwise make '.price * .count' allocate 2 GB in one step.
const boundedProducts = `def _product($left; $right): [$left, $right] | ` + checkFactors + ` | $left * $right;
	def _multiply(target; $factor): target |= _product(.; $factor); .`

var boundedOperators = map[gojq.Operator]string{gojq.OpMul: "_product", gojq.OpUpdateMul: "_multiply"}

// restrict refuses a query that reads the environment, and bounds its products.
func restrict(query *gojq.Query) error {
	var refusal error
	walk(reflect.ValueOf(query), func(q *gojq.Query) {
		if q.Term != nil && q.Term.Func != nil {
			switch name := q.Term.Func.Name; name {
			case "env", "$ENV", "input", "inputs":
				refusal = fmt.Errorf("cannot use %s: an expression sees only the message; put other values in with Jsonnet", name)
			}
		}
		if name, ok := boundedOperators[q.Op]; ok {
			call := &gojq.Func{Name: name, Args: []*gojq.Query{q.Left, q.Right}}
			*q = gojq.Query{FuncDefs: q.FuncDefs, Term: &gojq.Term{Type: gojq.TermTypeFunc, Func: call}}
		}
	})
	prelude, err := gojq.Parse(boundedProducts)
	if err != nil {
		return err
	}
	query.FuncDefs = append(prelude.FuncDefs, query.FuncDefs...)
	return refusal
}

// walk visits every query in a syntax tree, inner ones first.
func walk(node reflect.Value, visit func(*gojq.Query)) {
	switch node.Kind() {
	case reflect.Pointer:
		if node.IsNil() {
			return
		}
		walk(node.Elem(), visit)
		if q, ok := reflect.TypeAssert[*gojq.Query](node); ok {
			visit(q)
		}
	case reflect.Struct:
		for _, field := range node.Fields() {
			walk(field, visit)
		}
	case reflect.Slice:
		for i := range node.Len() {
			walk(node.Index(i), visit)
		}
	}
}

func refuseHugeRepeat(input any, _ []any) any {
	factors, _ := input.([]any)
	size := 1.0
	repeats := false
	for _, factor := range factors {
		if text, ok := factor.(string); ok {
			repeats = true
			size *= float64(len(text))
		} else if n, ok := gojq.ToFloat64(factor); ok {
			size *= n
		}
	}
	if repeats && size > maxOutput {
		return errors.New("the repeated string is too large")
	}
	return input
}

// roomAfter returns about how many of room bytes the encoded value leaves, or a
// negative number. A result can share its parts, and so be far larger encoded than in memory.
func roomAfter(value any, room, depth int) int {
	if room < 0 || depth > maxDepth {
		return -1
	}
	switch v := value.(type) {
	case string:
		room -= len(v) + 1
	case json.Number:
		room -= len(v)
	case []any:
		for _, item := range v {
			room = roomAfter(item, room, depth+1)
		}
	case map[string]any:
		for key, member := range v {
			room = roomAfter(member, room-len(key)-3, depth+1)
		}
	}
	return room - 1
}
