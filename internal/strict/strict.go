// Package strict decodes JSON into structs and reports every fault with its path.
package strict

import (
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/text"
)

// Faults is an error with a line for each fault.
type Faults struct {
	lines []string
	paths map[string]bool
}

// Add notes a fault, unless one at or above its path has already caused it.
func (f *Faults) Add(path, format string, args ...any) {
	for p := path; ; p = p[:max(strings.LastIndexAny(p, ".["), 0)] {
		if f.paths[p] {
			return
		}
		if p == "" {
			break
		}
	}
	if f.paths == nil {
		f.paths = map[string]bool{}
	}
	f.paths[path] = true
	f.lines = append(f.lines, strings.TrimPrefix(path+": "+fmt.Sprintf(format, args...), ": "))
}

// Check adds err, if there is one.
func (f *Faults) Check(path string, err error) {
	if err != nil {
		f.Add(path, "%v", err)
	}
}

// Require adds a fault unless a value is present.
func (f *Faults) Require(path string, present bool) {
	if !present {
		f.Add(path, "is required")
	}
}

func (f *Faults) Error() string { return strings.Join(f.lines, "\n") }

// Err returns nil if there are no faults.
func (f *Faults) Err() error {
	if len(f.lines) == 0 {
		return nil
	}
	return f
}

// Decode fills the struct that target points to, by its json tags. Null is the
// same as absent. A time.Duration is a string such as "30s", and above zero.
func (f *Faults) Decode(data []byte, target any) { f.decode("", data, reflect.ValueOf(target).Elem()) }

func (f *Faults) decode(path string, data json.RawMessage, v reflect.Value) {
	if string(data) == "null" {
		return
	}
	// Values are not quoted in faults, since a misplaced one may be a secret.
	into := func(target any, want string) bool {
		err := json.Unmarshal(data, target)
		if err != nil {
			f.Add(path, "must be %s", want)
		}
		return err == nil
	}
	var s string
	switch target := v.Addr().Interface().(type) {
	case *json.RawMessage:
		*target = data
		return
	case *time.Duration:
		const want = `a duration above zero, with a unit, such as "30s" or "5m"`
		if into(&s, want) && s != "" {
			if *target, _ = time.ParseDuration(s); *target <= 0 {
				f.Add(path, "%.40q is not %s", s, want)
			}
		}
		return
	case encoding.TextUnmarshaler:
		if into(&s, "a string") {
			f.Check(path, target.UnmarshalText([]byte(s)))
		}
		return
	}

	var object map[string]json.RawMessage
	var list []json.RawMessage
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		f.decode(path, data, v.Elem())
	case reflect.Struct:
		if into(&object, "an object") {
			f.decodeStruct(path, object, v)
		}
	case reflect.Map:
		if into(&object, "an object") {
			v.Set(reflect.MakeMap(v.Type()))
		}
		for _, key := range slices.Sorted(maps.Keys(object)) {
			value := reflect.New(v.Type().Elem()).Elem()
			f.decode(path+"."+key, object[key], value)
			v.SetMapIndex(reflect.ValueOf(key), value)
		}
	case reflect.Slice:
		if into(&list, "a list") {
			v.Set(reflect.MakeSlice(v.Type(), len(list), len(list)))
		}
		for i, item := range list {
			f.decode(fmt.Sprintf("%s[%d]", path, i), item, v.Index(i))
		}
	case reflect.Bool:
		into(v.Addr().Interface(), "true or false")
	case reflect.Int:
		into(v.Addr().Interface(), "a whole number")
	default:
		into(v.Addr().Interface(), "a string")
	}
}

func (f *Faults) decodeStruct(path string, object map[string]json.RawMessage, v reflect.Value) {
	var names []string
	var fields [][]int
	for _, field := range reflect.VisibleFields(v.Type()) {
		if name := field.Tag.Get("json"); name != "" && name != "-" {
			names, fields = append(names, name), append(fields, field.Index)
		}
	}
	seen := make([]bool, len(names))
	for _, key := range slices.Sorted(maps.Keys(object)) {
		at := strings.TrimPrefix(path+"."+key, ".")
		switch i := slices.Index(names, strings.ToLower(key)); { // any case, as in encoding/json
		case i < 0:
			f.Add(at, "unknown key%s", text.Suggest(key, names))
		case seen[i]:
			f.Add(at, "is given twice, in different case")
		default:
			seen[i] = true
			f.decode(at, object[key], v.FieldByIndex(fields[i]))
		}
	}
}
