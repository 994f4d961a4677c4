package jsonnet

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"

	gojsonnet "github.com/google/go-jsonnet"
	"github.com/google/go-jsonnet/ast"
	"github.com/google/go-jsonnet/toolutils"
)

const libraryName = "armed.libsonnet"

// importKind is a prefix on an imported path. The interpreter does not tell its importer which
// keyword asked for a file, and only code may get a prelude. No real path holds a NUL.
type importKind string

const (
	asCode  importKind = ""
	asText  importKind = "\x00text:"
	asBytes importKind = "\x00bytes:"
)

func cutKind(path string) (importKind, string) {
	for _, kind := range []importKind{asText, asBytes} {
		if rest, ok := strings.CutPrefix(path, string(kind)); ok {
			return kind, rest
		}
	}
	return asCode, path
}

type imported struct {
	contents gojsonnet.Contents
	prelude  int // bytes put before the user's first line
}

var library = func() gojsonnet.Contents {
	var b strings.Builder
	for _, f := range functions {
		fmt.Fprintf(&b, "%s: %s,", f.name, f.expression())
	}
	return gojsonnet.MakeContents("{" + b.String() + "}")
}()

// Import implements the interpreter's Importer.
func (e *evaluation) Import(from, name string) (gojsonnet.Contents, string, error) {
	kind, path := cutKind(name)
	switch {
	case from == "": // the entry point
		path = e.path
	case from == fromLoad: // already resolved
	case kind == asCode && path == libraryName:
		return library, "<" + libraryName + ">", nil
	case !filepath.IsAbs(path):
		path = filepath.Join(filepath.Dir(from), path)
	}
	file, err := e.load(kind, path)
	if err != nil {
		return gojsonnet.Contents{}, "", err
	}
	return file.contents, string(kind) + path, nil
}

// fromLoad stands for the importing file when load has the interpreter parse a file.
const fromLoad = "\x00load"

func (e *evaluation) load(kind importKind, path string) (*imported, error) {
	key := string(kind) + path
	if file, ok := e.imports[key]; ok {
		return file, nil
	}
	ctx, cancel := withTimeout(e.ctx, ioTimeout)
	defer cancel()
	read := e.readText
	if kind == asBytes {
		read = e.readFile
	}
	data, err := read(ctx, path)
	if err != nil {
		return nil, err
	}
	if kind != asBytes {
		data = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)))
	}
	if kind != asCode {
		e.imports[key] = &imported{contents: gojsonnet.MakeContentsRaw(data)}
		return e.imports[key], nil
	}

	if len(bytes.TrimSpace(data)) == 0 {
		return nil, fmt.Errorf("%s: the file is empty", path)
	}
	head := prelude(data)
	file := &imported{contents: gojsonnet.MakeContentsRaw(append(head, data...)), prelude: len(head)}
	e.imports[key] = file
	// The interpreter caches this tree, so it evaluates what adjust leaves.
	node, _, err := e.vm.ImportAST(fromLoad, path)
	if err != nil {
		return nil, hintAtYAML(e.explain(err), path, data)
	}
	adjust(node)
	return file, nil
}

// prelude binds the bare names that source may use. It has no line end, so line numbers stay true.
func prelude(source []byte) []byte {
	var head []byte
	for _, f := range functions {
		if bytes.Contains(source, []byte(f.name)) {
			head = fmt.Appendf(head, "local %s = %s; ", f.name, f.expression())
		}
	}
	return head
}

// adjust marks each import with its kind, and makes tail calls count towards maxDepth:
// the interpreter runs them on the Go stack, whose overflow would end the program.
func adjust(node ast.Node) {
	mark := func(file *ast.LiteralString, kind importKind) {
		_, path := cutKind(file.Value) // a node can be reached twice
		file.Value = string(kind) + path
	}
	switch n := node.(type) {
	case *ast.ImportStr:
		mark(n.File, asText)
	case *ast.ImportBin:
		mark(n.File, asBytes)
	case *ast.Apply:
		n.TailStrict = false
	case *ast.DesugaredObject:
		for _, assert := range n.Asserts { // Children leaves them out
			adjust(assert)
		}
	}
	for _, child := range toolutils.Children(node) {
		adjust(child)
	}
}
