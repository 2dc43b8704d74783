package classad

func size(c call) Value {
	switch v := c.args[0]; v.kind {
	case KindString:
		return Int(len(v.s))
	case KindList:
		return Int(len(v.list.args))
	case KindRecord:
		return Int(len(v.ad.attrs))
	default:
		return c.refuse(v)
	}
}

// summary reduces numbers to one.
type summary func(numbers []Value) Value

// overList summarises a list, less its undefined items.
func overList(f summary) func(call) Value {
	return func(c call) Value {
		var numbers []Value
		for v := range c.items(c.args[0]) {
			if _, ok := v.number(); ok {
				numbers = append(numbers, v)
			} else if v.kind != KindUndefined {
				return c.refuse(v)
			}
		}
		return f(numbers)
	}
}

func sum(numbers []Value) Value {
	if len(numbers) == 0 {
		return Int(0)
	}
	total := numbers[0]
	for _, v := range numbers[1:] {
		if total = arithmetic(opAdd, total, v); total.absent() {
			break
		}
	}
	return total
}

func average(numbers []Value) Value {
	total := sum(numbers)
	if len(numbers) == 0 || total.absent() {
		return total
	}
	return arithmetic(opDivide, total, Real(float64(len(numbers))))
}

// extreme finds the least or greatest number, which is a real if any of them is.
func extreme(beats op) summary {
	return func(numbers []Value) Value {
		if len(numbers) == 0 {
			return Value{}
		}
		best := numbers[0]
		for _, v := range numbers[1:] {
			whole := best.whole() && v.whole()
			if compare(beats, v, best).IsTrue() {
				best = v
			}
			if f, _ := best.number(); whole {
				best = Int(best.n)
			} else {
				best = Real(f)
			}
		}
		return best
	}
}

func member(same op) func(call) Value {
	return func(c call) Value {
		v, list := c.args[0], c.args[1]
		if list.kind != KindList {
			return c.pass(list)
		}
		if v.kind == KindList || v.kind == KindRecord {
			return c.refuse(v)
		}
		for item := range c.items(list) {
			if c.binary(same, item, v).IsTrue() {
				return Bool(true)
			}
		}
		return Bool(false)
	}
}

// compareItems is anyCompare, which a true comparison decides, or allCompare, which a false one does.
func compareItems(decisive bool) func(call) Value {
	return func(c call) Value {
		name, list := c.args[0], c.args[1]
		if name.kind != KindString {
			return c.pass(name)
		}
		o, ok := findOp(name.s, opIs, opAtLeast)
		if !ok {
			return failure(c.x.name + " takes one of < <= == != >= > is isnt")
		}
		if list.kind != KindList {
			return c.pass(list)
		}
		for item := range c.items(list) {
			switch v := c.binary(o, item, c.args[2]); {
			case v.kind == KindUndefined:
				return Bool(false)
			case v.kind == KindError, v.IsTrue() == decisive:
				return v
			}
		}
		return Bool(!decisive)
	}
}

// evalInEach evaluates an expression within each record of a list. The name of an attribute stands for its expression.
func evalInEach(c call) Value {
	x, list := c.x.args[0], c.args[1]
	if list.kind != KindList {
		return c.pass(list)
	}
	if x.op == opName {
		if a, _ := c.search(x.key, c.in); a != nil {
			x = a.Expr
		}
	}
	return c.mapItems(list, func(item Value) Value {
		if item.kind != KindRecord {
			return c.pass(item)
		}
		return c.eval(x, new(item.ad.placed(item.ad.outer, c.outermost(item.ad).peer)))
	})
}

func countMatches(c call) Value {
	results := evalInEach(c)
	if results.kind == KindError {
		return results
	}
	items, _ := results.List()
	n := 0
	for _, v := range items {
		if v.IsTrue() {
			n++
		}
	}
	return Int(n)
}
