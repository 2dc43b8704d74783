package workflow

import (
	"iter"
	"strings"
)

// suggest proposes the name that is nearest to a misspelt one, or if none is near returns otherwise.
func suggest(word string, names iter.Seq[string], otherwise string) string {
	const longest = 64
	if len(word) > longest {
		return otherwise
	}
	best, least := "", 1+len(word)/4
	for name := range names {
		if len(name) > len(word)+least || len(word) > len(name)+least {
			continue
		}
		if d := distance(strings.ToLower(word), strings.ToLower(name)); d < least || d == least && (best == "" || name < best) {
			best, least = name, d
		}
	}
	if best == "" {
		return otherwise
	}
	return "did you mean " + best + "?"
}

// distance counts the bytes that must be added, dropped, changed or swapped with a neighbour to turn a into b.
func distance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = min(row[j], old[j], old[j+1]) + 1
			if a[i] == b[j] {
				row[j+1] = old[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
