package text

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// A Table aligns cells for a terminal, and makes their text [Harmless].
// It keeps its rows until Flush, which reports a failed write.
type Table struct{ writer *tabwriter.Writer }

// NewTable returns a table that writes to w.
func NewTable(w io.Writer) Table { return Table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

// Row adds a row, with "-" for an empty cell. A row with no cells is an empty
// line, after which the columns are aligned anew.
func (t Table) Row(cells ...string) {
	shown := make([]string, len(cells))
	for i, cell := range cells {
		shown[i] = cmp.Or(Harmless(cell, ""), "-")
	}
	_, _ = fmt.Fprintln(t.writer, strings.Join(shown, "\t"))
}

// Field adds a name and its value, with a row for each line of the value. An empty value adds nothing.
func (t Table) Field(name, value string) {
	for line := range strings.Lines(value) {
		t.Row(name, cmp.Or(strings.TrimRight(line, "\r\n"), " "))
		name = " "
	}
}

// Flush writes the rows.
func (t Table) Flush() error { return t.writer.Flush() }
