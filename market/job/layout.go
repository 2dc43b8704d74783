package job

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"strings"
)

// Folders yields the folders that a step's name or a clean path lies in, from the inside out: a/b and a for a/b/c.
func Folders(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for end := strings.LastIndexByte(name, '/'); end > 0 && yield(name[:end]); {
			end = strings.LastIndexByte(name[:end], '/')
		}
	}
}

// layout is the paths that are taken in a task's folder. It maps each to itself, and each folder above to a path in it.
type layout map[string]string

func (l layout) add(name string) {
	l[name] = name
	for dir := range Folders(name) {
		if l[dir] != "" {
			break
		}
		l[dir] = name
	}
	l["."] = cmp.Or(l["."], name)
}

// inTheWay returns a taken path that is name, holds it or lies inside it, or else "".
func (l layout) inTheWay(name string) string {
	if other := l[name]; other != "" {
		return other
	}
	for dir := range Folders(name) {
		if l[dir] == dir {
			return dir
		}
	}
	if l["."] == "." {
		return "."
	}
	return ""
}

func (l layout) checkFree(name string) error {
	switch other := l.inTheWay(name); {
	case other == "":
		return nil
	case other == name:
		return fmt.Errorf("two inputs would both be %q in the task's folder; rename one", name)
	case other == "." || name != "." && len(other) < len(name):
		return errNested(name, other)
	default:
		return errNested(other, name)
	}
}

func errNested(inner, outer string) error {
	return fmt.Errorf("%q lies inside %q, which is sent too; send only the outer one", inner, outer)
}

// checkApart is checkFree for a layout of what needs bring.
func (l layout) checkApart(name string) error {
	if other := l.inTheWay(name); other != "" {
		return fmt.Errorf("%q is in the way of a needed step's files, which appear in %q; rename one, or give the need another folder with as", name, other)
	}
	return nil
}

func needsLayout(needs []Need) (layout, error) {
	brought := layout{}
	for _, need := range needs {
		if need.As == "" {
			continue
		}
		if err := brought.checkApart(need.As); err != nil {
			return nil, err
		}
		brought.add(need.As)
	}
	return brought, nil
}

// room is what lies in the folder of every task, or of one task besides.
type room struct{ sent, brought layout }

// take adds an input, unless something here or in the room that all tasks share is in its way.
func (r room) take(in *Input, shared room) error {
	// The buyer lays out the files of needed steps by needs that were checked, and may join them in one archive at the top.
	if err := in.check(); err != nil || in.Made {
		return err
	}
	if err := cmp.Or(r.sent.checkFree(in.Path), shared.sent.checkFree(in.Path)); err != nil {
		return err
	}
	r.sent.add(in.Path)
	return cmp.Or(r.brought.checkApart(in.Path), shared.brought.checkApart(in.Path))
}

// checkFolderLayout checks all that comes into a task's folder.
func (s *Step) checkFolderLayout() error {
	brought, err := needsLayout(s.Needs)
	if err != nil {
		return err
	}
	shared := room{layout{}, brought}
	for i := range s.Inputs {
		if err := shared.take(&s.Inputs[i], room{}); err != nil {
			return about("--send", err)
		}
	}
	var own room
	task, tasks := -1, s.Tasks()
	for i := range s.Each {
		in := &s.Each[i]
		if in.Task < max(task, 0) || in.Task >= tasks {
			return errors.New("--send-each: the inputs are not in order of task, or are of a task that the step does not have")
		}
		if in.Task > task {
			task, own = in.Task, room{layout{}, layout{}}
		}
		if err := own.take(&in.Input, shared); err != nil {
			return about("--send-each", err)
		}
	}
	return nil
}

func (in *Input) check() error {
	switch err := cmp.Or(checkLocal(in.Path, in.Folder), in.Content.Check()); {
	case err != nil:
		return err
	case in.Mode&^uint32(fs.ModePerm) != 0:
		return fmt.Errorf("%q has mode %o, and only the nine permission bits travel", in.Path, in.Mode)
	case in.Made && !in.Folder:
		return fmt.Errorf("%q is a needed step's files, and is no folder", in.Path)
	case len(in.From) > MaxFrom || len(in.From) > 0 && !in.Made:
		return fmt.Errorf("%q names sites to fetch it from; only a needed step's files may, and at most %d", in.Path, MaxFrom)
	}
	return checkEach(in.From, CheckSiteName)
}

// checkLocal refuses a path that is not inside the task's folder or, if whole is set, that folder itself.
func checkLocal(name string, whole bool) error {
	if err := checkText(name, maxPath); err != nil {
		return err
	}
	if !fs.ValidPath(name) || name == "." && !whole {
		return fmt.Errorf("%q is not a plain path inside the task's folder", name)
	}
	return nil
}
