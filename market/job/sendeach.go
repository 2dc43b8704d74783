package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

var errManyEach = fmt.Errorf("the tasks have more than %d paths of their own; name a folder for each, or split them over several jobs", MaxEach)

// settleSendEach finds each task's own files.
func (r *request) settleSendEach() error {
	if len(r.sendEach) == 0 {
		return nil
	}
	for _, u := range r.sendEach {
		if err := r.checkEachPattern(u.value); err != nil {
			return u.wrap(err)
		}
	}
	lines := string(r.files.Lines)
	for task := range r.step.Tasks() {
		var line string
		line, lines, _ = strings.Cut(lines, "\n")
		first := len(r.files.Each)
		for _, u := range r.sendEach {
			if err := r.findEach(u, task, line); err != nil {
				return u.wrap(err)
			}
		}
		own := r.files.Each[first:]
		slices.SortStableFunc(own, func(a, b TaskPath) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Dir, b.Dir)) })
		own = slices.CompactFunc(own, func(a, b TaskPath) bool { return a.Name == b.Name && a.Dir == b.Dir })
		r.files.Each = r.files.Each[:first+len(own)]
	}
	return nil
}

func fillPattern(pattern, index, line string) string {
	// The line comes last, so that nothing in it is replaced in turn.
	pattern = strings.ReplaceAll(strings.ReplaceAll(pattern, "{task}", index), "{index}", index)
	return strings.ReplaceAll(pattern, "{line}", line)
}

func (r *request) checkEachPattern(pattern string) error {
	sample := fillPattern(pattern, "0", "x")
	switch {
	case sample == pattern:
		return fmt.Errorf("%.200q is the same for every task; put {line} or {task} in it, or use --send", pattern)
	case strings.Contains(pattern, "{line}") && r.files.Lines == nil:
		return errors.New("{line} needs --each-line; in an array, write {task}")
	case r.step.Array == nil:
		return errors.New("there is only one task; add --array or --each-line, or use --send")
	}
	return checkPattern(sample)
}

func (r *request) findEach(u use, task int, line string) error {
	index := strconv.Itoa(r.step.Array.Index(task))
	shown := fillPattern(u.value, index, line)
	if err := r.confine(u, shown); err != nil {
		return fmt.Errorf("for task %s, %w", index, err)
	}
	found := 0
	err := r.cache.glob(r.source.ReadDir, r.dir(u), fillPattern(u.value, index, QuoteGlob(line)), func(name string) error {
		if found++; len(r.files.Each) == MaxEach {
			return errManyEach
		}
		r.files.Each = append(r.files.Each, TaskPath{task, Path{name, r.dir(u), u.place}})
		return r.confine(u, name)
	})
	if err == nil && found == 0 {
		return fmt.Errorf("nothing matches %.200q, for task %s (looked from %s); add its files, or correct the pattern", shown, index, r.dir(u))
	}
	return err
}
