package classad

import "strings"

// arguments returns the arguments of a function that takes any number, as a list.
func (c call) arguments() Value { return Value{kind: KindList, list: c.x, ad: c.in} }

// write adds to a string that is being built.
func (c call) write(b *strings.Builder, s string) {
	if c.fits(b.Len()+len(s)) && c.spend(len(s)/bytesPerStep) {
		b.WriteString(s)
	}
}

func strcat(c call) Value {
	var b strings.Builder
	for v := range c.items(c.arguments()) {
		if v.absent() {
			return v
		}
		c.write(&b, c.text(v).s)
	}
	return String(b.String())
}

// join takes a separator and items, a separator and a list, or a list. It skips what is undefined.
func join(c call) Value {
	var parts []Value
	for v := range c.items(c.arguments()) {
		parts = append(parts, v)
	}
	if n := len(parts); (n == 1 || n == 2) && parts[n-1].kind == KindList {
		list := parts[n-1]
		parts = append(parts[:n-1], String(""))[:1]
		for v := range c.items(list) {
			parts = append(parts, v)
		}
	}
	var b strings.Builder
	separator, skipped, joined := "", false, false
	for i, v := range parts {
		switch v = c.text(v); {
		case v.kind == KindError:
			return v
		case v.kind == KindUndefined:
			skipped = true
		case i == 0:
			separator = v.s
		default:
			if joined = true; b.Len() > 0 {
				c.write(&b, separator)
			}
			c.write(&b, v.s)
		}
	}
	if skipped && !joined {
		return Value{}
	}
	return String(b.String())
}

func changeCase(change func(byte) byte) func(call) Value {
	return func(c call) Value { return String(mapBytes(c.args[0].s, change)) }
}

// substr counts a negative offset or length from the end.
func substr(c call) Value {
	s := c.args[0].s
	place := func(n int64) int64 {
		if n < 0 {
			return max(int64(len(s))+n, 0)
		}
		return min(n, int64(len(s)))
	}
	if s = s[place(c.args[1].n):]; len(c.args) == 3 {
		s = s[:place(c.args[2].n)]
	}
	return String(s)
}

func order(compare func(a, b string) int) func(call) Value {
	return func(c call) Value { return Int(compare(c.args[0].s, c.args[1].s)) }
}

func versionIs(o op) func(call) Value {
	return func(c call) Value { return Bool(holds(o, compareVersions(c.args[0].s, c.args[1].s), 0)) }
}

func versionInRange(c call) Value {
	if v, ok := firstAbsent(KindUndefined, c.args[1:]...); ok {
		return v
	}
	if c.args[0].absent() {
		return c.refuse(c.args[0])
	}
	v := c.text(c.args[0]).s
	return Bool(compareVersions(c.text(c.args[1]).s, v) <= 0 && compareVersions(v, c.text(c.args[2]).s) <= 0)
}

// compareVersions orders runs of digits as numbers, and those with leading zeros as fractions, like strverscmp(3).
// Expressions can see the size of the result, so that is HTCondor's too.
func compareVersions(a, b string) int {
	if a == b {
		return 0
	}
	a, b = a+"\x00", b+"\x00"
	at, start := 0, 0 // the first difference, and the start of the digits that lead up to it
	for ; at < min(len(a), len(b))-1 && a[at] == b[at]; at++ {
		if !isDigit(a[at]) {
			start = at + 1
		}
	}
	difference := int(a[at]) - int(b[at])
	digitsA, zerosA := digitRun(a[start:])
	digitsB, zerosB := digitRun(b[start:])
	switch {
	case digitsA == 0 || digitsB == 0:
		return difference
	case zerosA != zerosB:
		return zerosB - zerosA
	case zerosA == 0 && digitsA != digitsB:
		return digitsA - digitsB
	}
	return difference
}

func digitRun(s string) (digits, leadingZeros int) {
	digits = span(s, isDigit)
	return digits, min(span(s, func(c byte) bool { return c == '0' }), digits-1)
}

// split drops separators, but one that repeats, other than a space, marks an empty item.
func split(c call) Value {
	s, separators := c.args[0].s, newByteSet(c.option(1, ", \t"))
	return c.collect(func(yield func(Value) bool) {
		var last byte
		for s != "" {
			n := span(s, separators.lacks)
			switch {
			case n > 0 || s[0] == last:
				if !yield(String(s[:n])) {
					return
				}
				if n > 0 {
					last = 0
				}
			case !strings.Contains(spaces, s[:1]):
				last = s[0]
			}
			s = s[max(n, 1):]
		}
	})
}

// splitAtSign splits a name at its first @. A name without one is the host, or else the user.
func splitAtSign(aloneIsHost bool) func(call) Value {
	return func(c call) Value {
		before, after, found := strings.Cut(c.args[0].s, "@")
		if !found && aloneIsHost {
			return Strings("", before)
		}
		return Strings(before, after)
	}
}

type byteSet [256]bool

func newByteSet(members string) *byteSet {
	var set byteSet
	for _, c := range []byte(members) {
		set[c] = true
	}
	return &set
}

func (s *byteSet) lacks(c byte) bool { return !s[c] }
