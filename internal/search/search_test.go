package search_test

import (
	"strings"
	"testing"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/search"
)

func TestTextIsFoundHoweverItIsSpelt(t *testing.T) {
	for _, c := range []struct {
		query, data string
		want        bool
	}{
		{"", "", true},
		{" order-4711 ", `{"id":"ORDER-4711"}`, true},
		{"Order-4711", "\xff\x00order-4711", true},
		{"order-4711", "order-471", false},
		{"åsa", "ÅSA", true},
		{"åsa", `"\u00C5sa"`, true},
		{"åsa", "asa", false},
		{"🙂", `"\ud83d\ude42"`, true},
		{"a/b&c", `"A\/B\u0026C"`, true},
		{"a.c+", `abcc\`, false},
		{"a\tb\x01c", `a\tb\u0001c`, true},
		{"[", "{", false},
		{"\xff", "text", false},
	} {
		expect.Equal(t, c.query+" in "+c.data, search.New(c.query).InAny("", c.data), c.want)
	}
	expect.Fails(t, search.Check(strings.Repeat("x", 1001)), "limit is 1000")
}
