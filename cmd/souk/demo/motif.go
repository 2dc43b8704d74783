package demo

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	genomeFile   = "genome.txt"
	scriptFile   = "count.sh"
	resultFolder = "counts"

	tasks      = 42
	lines      = 1000 * tasks
	lineLength = 100
	wordLength = 6
)

// script counts the words on every line whose number falls to its task.
var script = fmt.Sprintf(`#!/bin/sh
#SOUK --name motif --array 0-%d --send %s --estimate 0.2s
LC_ALL=C awk -v task="$SOUK_TASK" '
	NR %% %d == task { for (i = length($0) - %[4]d + 1; i > 0; i--) seen[substr($0, i, %[4]d)]++ }
	END { for (word in seen) print word, seen[word] }
' %[2]s > words.txt
`, tasks-1, genomeFile, tasks, wordLength)

// newGenome returns lines of random DNA, with one random word planted in every tenth.
func newGenome() []byte {
	bases := func(n int) []byte {
		dna := make([]byte, n)
		for i := range dna {
			dna[i] = "ACGT"[rand.IntN(4)]
		}
		return dna
	}
	motif := bases(wordLength)
	genome := make([]byte, 0, lines*(lineLength+1))
	for n := range lines {
		line := bases(lineLength)
		if n%10 == 0 {
			copy(line[rand.IntN(lineLength-wordLength):], motif)
		}
		genome = append(append(genome, line...), '\n')
	}
	return genome
}

func writeJob(dir string, genome []byte) error {
	return errors.Join(
		os.WriteFile(filepath.Join(dir, genomeFile), genome, 0o644),
		os.WriteFile(filepath.Join(dir, scriptFile), []byte(script), 0o755))
}

// check adds up the tasks' files, and returns the totals if they are those of a count made here.
func check(results string, genome []byte) (map[string]int, error) {
	got := map[string]int{}
	for task := range tasks {
		path := filepath.Join(results, strconv.Itoa(task), "words.txt")
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("a task's file did not come back: %w", err)
		}
		for line := range strings.Lines(string(text)) {
			word, digits, _ := strings.Cut(strings.TrimSpace(line), " ")
			n, err := strconv.Atoi(digits)
			if err != nil {
				return nil, fmt.Errorf("%s has the line %q, which is not a word and its count", path, line)
			}
			got[word] += n
		}
	}
	want := map[string]int{}
	for line := range strings.SplitSeq(string(bytes.TrimSpace(genome)), "\n") {
		for i := 0; i+wordLength <= len(line); i++ {
			want[line[i:i+wordLength]]++
		}
	}
	if !maps.Equal(got, want) {
		return nil, errors.New("the grid's answer is wrong: its totals differ from a count made without it")
	}
	return got, nil
}

func commonest(counts map[string]int) string {
	return slices.MaxFunc(slices.Collect(maps.Keys(counts)), func(a, b string) int { return cmp.Compare(counts[a], counts[b]) })
}
