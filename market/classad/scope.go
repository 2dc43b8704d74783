package classad

// reservedNames mean something in a record that does not define them.
var reservedNames = []string{"my", "self", "parent", "root", "toplevel", "currenttime", "target", "other"}

// bareName looks in the record, in those around it, and last in the other party. As in HTCondor, a nested record does
// not take that last step.
func (e *evaluator) bareName(x *Expr, in *Ad) Value {
	v, found := e.lookup(x, in)
	if !found && in.peer != nil {
		v, _ = e.lookup(x, in.peer)
	}
	return v
}

// member evaluates of.name. Of a list, it is the list of that member of each item.
func (e *evaluator) member(of Value, x *Expr) Value {
	switch of.kind {
	case KindUndefined, KindError:
		return of
	case KindRecord:
		v, _ := e.lookup(x, of.ad)
		return v
	case KindList:
		return e.mapItems(of, func(item Value) Value { return e.member(item, x) })
	default:
		return failure(of.kind.String() + " has no attribute " + quoteName(x.name))
	}
}

// lookup evaluates x's name as the record from sees it.
func (e *evaluator) lookup(x *Expr, from *Ad) (v Value, found bool) {
	if a := from.find(x.key); a != nil {
		return e.attr(a, from), true
	}
	switch x.key {
	case "my", "self":
		return Record(from), true
	case "root", "toplevel":
		return Record(e.outermost(from)), true
	case "currenttime":
		return e.unixTime(), true
	case "parent":
		if from.outer != nil {
			return Record(from.outer), true
		}
		return Value{s: x.name}, true
	}
	if a, in := e.search(x.key, from.outer); a != nil {
		return e.attr(a, in), true
	}
	if x.key == "target" || x.key == "other" {
		if peer := e.outermost(from).peer; peer != nil {
			return Record(peer), true
		}
	}
	return Value{s: x.name}, false
}

// search finds an attribute in a record or those around it.
func (e *evaluator) search(key string, from *Ad) (*Attr, *Ad) {
	for in := from; in != nil && e.spend(1); in = in.outer {
		if a := in.find(key); a != nil {
			return a, in
		}
	}
	return nil, nil
}

func (e *evaluator) outermost(in *Ad) *Ad {
	for in.outer != nil && e.spend(1) {
		in = in.outer
	}
	return in
}
