package expr

import "github.com/itchyny/gojq"

// A selection is the parts of a value that an expression can read. Only those
// are decoded, so '.customer' costs little on a large message.
type selection struct {
	whole  bool
	fields map[string]*selection
}

// field returns what is read of an object's member, or nil for nothing.
func (s *selection) field(name string) *selection {
	if s.whole {
		return s
	}
	return s.fields[name]
}

// addQuery adds what q reads. Any form that it does not know reads everything.
func (s *selection) addQuery(q *gojq.Query) {
	if q == nil {
		return
	}
	switch {
	case len(q.FuncDefs)+len(q.Patterns) > 0:
		s.whole = true
	case q.Term != nil:
		s.addTerm(q.Term)
	default:
		s.addOperation(q)
	}
}

func (s *selection) addOperation(q *gojq.Query) {
	switch q.Op {
	case gojq.OpPipe: // the right side sees only the left side's results
		s.addQuery(q.Left)
	case gojq.OpComma, gojq.OpAlt, gojq.OpAnd, gojq.OpOr,
		gojq.OpEq, gojq.OpNe, gojq.OpGt, gojq.OpLt, gojq.OpGe, gojq.OpLe,
		gojq.OpAdd, gojq.OpSub, gojq.OpMul, gojq.OpDiv, gojq.OpMod:
		s.addQuery(q.Left)
		s.addQuery(q.Right)
	default:
		s.whole = true
	}
}

func (s *selection) addTerm(t *gojq.Term) {
	if t.Type == gojq.TermTypeIndex || t.Type == gojq.TermTypeIdentity {
		s.addPath(t)
		return
	}
	if len(t.SuffixList) > 0 {
		s.whole = true
		return
	}
	switch t.Type {
	case gojq.TermTypeNull, gojq.TermTypeTrue, gojq.TermTypeFalse, gojq.TermTypeNumber:
	case gojq.TermTypeUnary:
		s.addTerm(t.Unary.Term)
	case gojq.TermTypeString:
		for _, part := range t.Str.Queries {
			s.addQuery(part)
		}
	case gojq.TermTypeQuery:
		s.addQuery(t.Query)
	case gojq.TermTypeArray:
		s.addQuery(t.Array.Query)
	case gojq.TermTypeObject:
		s.whole = true
		for _, member := range t.Object.KeyVals {
			s.addQuery(member.Val) // only for [Expr.Fields]
		}
	case gojq.TermTypeIf:
		if t.If.Else == nil || len(t.If.Elif) > 0 {
			s.whole = true
		}
		s.addQuery(t.If.Cond)
		s.addQuery(t.If.Then)
		s.addQuery(t.If.Else)
	default:
		s.whole = true
	}
}

// addPath adds a term such as .a."b"["c"].
func (s *selection) addPath(t *gojq.Term) {
	var indexes []*gojq.Index
	if t.Index != nil {
		indexes = append(indexes, t.Index)
	}
	for _, suffix := range t.SuffixList {
		if !suffix.Optional {
			indexes = append(indexes, suffix.Index)
		}
	}
	end := s
	for _, index := range indexes {
		name, ok := fieldName(index)
		if !ok {
			s.whole = true
			return
		}
		if end.fields == nil {
			end.fields = map[string]*selection{}
		}
		if end.fields[name] == nil {
			end.fields[name] = new(selection)
		}
		end = end.fields[name]
	}
	end.whole = true
}

func fieldName(index *gojq.Index) (name string, ok bool) {
	if index == nil || index.IsSlice {
		return "", false
	}
	if index.Name != "" {
		return index.Name, true
	}
	literal := index.Str
	if q := index.Start; q != nil && q.Term != nil && q.Term.Type == gojq.TermTypeString && len(q.Term.SuffixList) == 0 {
		literal = q.Term.Str
	}
	if literal == nil || literal.Queries != nil {
		return "", false
	}
	return literal.Str, true
}
