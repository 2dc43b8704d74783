package job

import (
	"errors"
	"fmt"
	"math/bits"
	"regexp"
	"strings"
)

// MaxIndex is the highest index of a task.
const MaxIndex = 99_999_999

// maxRuns bounds the cost of looking an index up.
const maxRuns = 10_000

var (
	indexRange = regexp.MustCompile(`^(\d+)(?:-(\d+)(?::(\d+))?)?$`)
	brackets   = strings.NewReplacer("[", "", "]", "")

	errManyTasks = fmt.Errorf("a job has at most %d tasks; split it into several", MaxTasks)
	errManyRuns  = fmt.Errorf("the indexes fall into more than %d separate ranges; list them in a file for --each-line", maxRuns)
)

// parseArray reads sbatch's --array. The array is nil if text is only a throttle.
func parseArray(text string) (a Array, throttle int, err error) {
	list, limit, throttled := strings.Cut(brackets.Replace(text), "%")
	if throttled {
		if throttle, err = parseCount(limit, 0, MaxTasks); err != nil {
			return nil, 0, fmt.Errorf("after %%, %w", err)
		}
		if list == "" {
			return nil, throttle, nil
		}
	}
	var runs []Run
	total := 0
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		run, err := parseRun(item)
		if err != nil {
			return nil, 0, err
		}
		// Overlaps count twice here, which bounds the work of merging them.
		if total += run.Count; total > 2*MaxTasks {
			return nil, 0, errManyTasks
		}
		runs = append(runs, run)
	}
	if len(runs) == 0 {
		return nil, 0, fmt.Errorf("%q has no indexes; write them as in 0-99 or 1,5,9", text)
	}
	a = merge(runs)
	return a, throttle, a.check()
}

func parseRun(text string) (Run, error) {
	m := indexRange.FindStringSubmatch(text)
	if m == nil {
		return Run{}, fmt.Errorf("%.80q is not a range of indexes; write N, FIRST-LAST or FIRST-LAST:STEP", text)
	}
	first, last, stride := digits(m[1]), digits(m[1]), 1.0
	if m[2] != "" {
		last = digits(m[2])
	}
	if m[3] != "" {
		stride = digits(m[3])
	}
	switch {
	case max(first, last, stride) > MaxIndex:
		return Run{}, fmt.Errorf("%.80q goes past the highest index, %d", text, MaxIndex)
	case last < first || stride == 0:
		return Run{}, fmt.Errorf("%q does not rise; put the lower index first, and use a step of 1 or more", text)
	}
	return Run{First: int(first), Count: int(last-first)/int(stride) + 1, Stride: int(stride)}, nil
}

func (r Run) last() int { return r.First + (r.Count-1)*r.Stride }

// merge returns the indexes of runs that may overlap and interleave. It gives up once there are too many runs.
func merge(runs []Run) Array {
	if len(runs) == 1 {
		return runs
	}
	highest := 0
	for _, r := range runs {
		highest = max(highest, r.last())
	}
	set := make([]uint64, highest/64+1)
	for _, r := range runs {
		for i, last := r.First, r.last(); i <= last; i += r.Stride {
			set[i/64] |= 1 << (i % 64)
		}
	}
	var a Array
	for w, word := range set {
		for ; word != 0 && len(a) <= maxRuns; word &= word - 1 {
			a = a.with(w*64 + bits.TrailingZeros64(word))
		}
	}
	return a
}

// with adds an index that is higher than all in a.
func (a Array) with(index int) Array {
	if len(a) > 0 {
		r := &a[len(a)-1]
		if r.Count == 1 {
			r.Stride = index - r.First
		}
		if index == r.last()+r.Stride {
			r.Count++
			return a
		}
	}
	return append(a, Run{First: index, Count: 1, Stride: 1})
}

func (a Array) check() error {
	if len(a) > maxRuns {
		return errManyRuns
	}
	previous := -1
	for _, r := range a {
		if r.Count > MaxTasks {
			return errManyTasks
		}
		if r.First <= previous || r.Count < 1 || r.Stride < 1 || max(r.First, r.Stride) > MaxIndex || r.last() > MaxIndex {
			return errors.New("the array's ranges are empty, out of order or out of bounds")
		}
		previous = r.last()
	}
	if a.Len() > MaxTasks {
		return errManyTasks
	}
	return nil
}
