package strict

import (
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/text"
)

// A Path is where a value stands in its document. Decode fills a struct's field of this type.
type Path string

// Key returns the path of a member.
func (p Path) Key(name string) string { return strings.TrimPrefix(string(p)+"."+name, ".") }

// Decode fills the struct that target points to, by its json tags. Null is the
// same as absent. A time.Duration is a string such as "30s", and above zero. A
// slice with the tag `strict:"or-one"` also takes one item without a list.
//
// hints says what to write in place of a key that is unknown or of the wrong
// type. Its keys are paths without indexes, such as "handlers.command".
func (f *Faults) Decode(data []byte, target any, hints map[string]string) {
	decoder{f, hints}.decode("", data, reflect.ValueOf(target).Elem())
}

type decoder struct {
	faults *Faults
	hints  map[string]string
}

var indexes = regexp.MustCompile(`\[\d+\]`)

func (d decoder) hint(path string) string {
	if hint := d.hints[indexes.ReplaceAllString(path, "")]; hint != "" {
		return "; " + hint
	}
	return ""
}

// into does not quote a faulty value, since a misplaced one may be a secret.
func (d decoder) into(path string, data json.RawMessage, target any, want string) bool {
	err := json.Unmarshal(data, target)
	if err != nil {
		d.faults.Add(path, "must be %s%s", want, d.hint(path))
	}
	return err == nil
}

func (d decoder) decode(path string, data json.RawMessage, v reflect.Value) {
	if string(data) == "null" {
		return
	}
	switch target := v.Addr().Interface().(type) {
	case *time.Duration:
		d.decodeDuration(path, data, target)
	case json.Unmarshaler:
		d.faults.Check(path, target.UnmarshalJSON(data))
	case encoding.TextUnmarshaler:
		var s string
		if d.into(path, data, &s, "a string") {
			d.faults.Check(path, target.UnmarshalText([]byte(s)))
		}
	default:
		d.decodeKind(path, data, v)
	}
}

func (d decoder) decodeDuration(path string, data json.RawMessage, target *time.Duration) {
	var s string
	if !d.into(path, data, &s, `a duration with a unit, such as "30s" or "5m"`) || s == "" {
		return
	}
	duration, err := text.ParseDuration(s)
	d.faults.Check(path, err)
	if duration <= 0 {
		d.faults.Add(path, "must be a duration above zero")
	}
	*target = duration
}

func (d decoder) decodeKind(path string, data json.RawMessage, v reflect.Value) {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.decode(path, data, v.Elem())
	case reflect.Struct:
		d.into(path, data, &object, "an object")
		d.decodeStruct(Path(path), object, v)
	case reflect.Map:
		if d.into(path, data, &object, "an object") {
			v.Set(reflect.MakeMap(v.Type()))
		}
		for _, key := range slices.Sorted(maps.Keys(object)) {
			value := reflect.New(v.Type().Elem()).Elem()
			d.decode(path+"."+key, object[key], value)
			v.SetMapIndex(reflect.ValueOf(key), value)
		}
	case reflect.Slice:
		if d.into(path, data, &list, "a list") {
			v.Set(reflect.MakeSlice(v.Type(), len(list), len(list)))
		}
		for i, item := range list {
			at := fmt.Sprintf("%s[%d]", path, i)
			if string(item) == "null" && v.Type().Elem().Kind() == reflect.Struct {
				d.faults.Add(at, "must be an object")
				item = json.RawMessage("{}")
			}
			d.decode(at, item, v.Index(i))
		}
	case reflect.Bool:
		d.into(path, data, v.Addr().Interface(), "true or false")
	case reflect.Int:
		d.into(path, data, v.Addr().Interface(), "a whole number")
	default:
		d.into(path, data, v.Addr().Interface(), "a string")
	}
}

func (d decoder) decodeStruct(path Path, object map[string]json.RawMessage, v reflect.Value) {
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(v.Type()) {
		if name := field.Tag.Get("json"); name != "" && name != "-" {
			fields[name] = field
		} else if field.Type == reflect.TypeFor[Path]() {
			v.FieldByIndex(field.Index).SetString(string(path))
		}
	}
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		at := path.Key(key)
		name := strings.ToLower(key) // any case, as in encoding/json
		field, known := fields[name]
		switch {
		case !known && d.hint(at) != "":
			d.faults.Add(at, "unknown key%s", d.hint(at))
		case !known:
			d.faults.Add(at, "unknown key%s", text.Suggest(key, slices.Sorted(maps.Keys(fields))))
		case seen[name]:
			d.faults.Add(at, "is given twice, in different case")
		default:
			seen[name] = true
			d.decodeField(at, object[key], field, v.FieldByIndex(field.Index))
		}
	}
}

func (d decoder) decodeField(path string, data json.RawMessage, field reflect.StructField, v reflect.Value) {
	if field.Tag.Get("strict") == "or-one" && data[0] != '[' && string(data) != "null" {
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		v = v.Index(0)
	}
	d.decode(path, data, v)
}
