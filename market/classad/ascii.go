package classad

import "cmp"

// Case, digits and order are those of ASCII, as in HTCondor. Other bytes are left alone.

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isNameByte(c byte) bool { return isDigit(c) || c == '_' || lowerByte(c) != upperByte(c) }

func inLine(c byte) bool { return c != '\n' && c != '\r' }

func startsWithDigit(s string) bool { return s != "" && isDigit(s[0]) }

// span counts the bytes at the start of s that are ok.
func span(s string, ok func(byte) bool) int {
	n := 0
	for n < len(s) && ok(s[n]) {
		n++
	}
	return n
}

func lowerByte(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

func upperByte(c byte) byte {
	if 'a' <= c && c <= 'z' {
		return c + 'A' - 'a'
	}
	return c
}

func lower(s string) string { return mapBytes(s, lowerByte) }

func mapBytes(s string, f func(byte) byte) string {
	if span(s, func(c byte) bool { return f(c) == c }) == len(s) {
		return s
	}
	b := []byte(s)
	for i, c := range b {
		b[i] = f(c)
	}
	return string(b)
}

func compareFolded(a, b string) int {
	for i := range min(len(a), len(b)) {
		if c := cmp.Compare(lowerByte(a[i]), lowerByte(b[i])); c != 0 {
			return c
		}
	}
	return cmp.Compare(len(a), len(b))
}
