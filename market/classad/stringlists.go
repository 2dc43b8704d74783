package classad

import (
	"cmp"
	"slices"
	"strings"
)

// A string list is one string of words, such as "gcc, python".

const usualDelimiters = ", "

// fields returns the pieces of s between delimiters, less the characters in trim, and without the empty ones.
func (c call) fields(s, delimiters, trim string) []string {
	var fields []string
	for set := newByteSet(delimiters); s != "" && c.spend(1); {
		n := span(s, set.lacks)
		if field := strings.Trim(s[:n], trim); field != "" {
			fields = append(fields, field)
		}
		s = s[min(n+1, len(s)):]
	}
	return fields
}

// words splits the argument list at the characters of the optional argument delimiters.
func (c call) words(list, delimiters int) []string {
	return c.fields(c.option(list, ""), c.option(delimiters, usualDelimiters), spaces)
}

// overWords summarises words as numbers. The result is an integer if they all are, even for an average.
func overWords(f summary, ofNone Value) func(call) Value {
	return func(c call) Value {
		var numbers []Value
		whole := true
		for _, word := range c.words(0, 1) {
			n, ok := c.toReal(String(word))
			if !ok {
				return failure(c.x.name + " takes a list of numbers")
			}
			numbers = append(numbers, Real(n))
			whole = whole && strings.Trim(word, "+-0123456789") == ""
		}
		if len(numbers) == 0 {
			return ofNone
		}
		v := f(numbers)
		if whole && !v.absent() {
			return truncate(v.float())
		}
		return v
	}
}

func oneWord(c call) []string { return []string{c.option(0, "")} }

func eachWord(c call) []string { return c.words(0, 2) }

// inWords tests that all the wanted words are in the second argument. One undefined argument counts as empty.
func inWords(wanted func(call) []string, ignoreCase bool) func(call) Value {
	return func(c call) Value {
		for i, v := range c.args {
			if v.kind != KindString && v.kind != KindUndefined {
				return c.refuse(v)
			}
			if ignoreCase && i < 2 {
				c.args[i].s = lower(v.s)
			}
		}
		if c.args[0].absent() && c.args[1].absent() {
			return c.args[0]
		}
		return Bool(!anyWord(wanted(c), c.words(1, 2), false))
	}
}

func wordsIntersect(c call) Value {
	delimiters := cmp.Or(c.option(2, ""), usualDelimiters)
	return Bool(anyWord(c.fields(c.args[0].s, delimiters, ""), c.fields(c.args[1].s, delimiters, ""), true))
}

// anyWord reports whether any of words is present in list, or with present false, missing from it.
func anyWord(words, list []string, present bool) bool {
	if len(words) == 1 {
		return slices.Contains(list, words[0]) == present
	}
	set := make(map[string]bool, len(list))
	for _, w := range list {
		set[w] = true
	}
	return slices.ContainsFunc(words, func(w string) bool { return set[w] == present })
}

func wordMatches(c call) Value {
	words := c.words(1, 2)
	if len(words) == 0 {
		return Value{}
	}
	return c.anyMatch(Strings(words...), c.option(3, ""))
}
