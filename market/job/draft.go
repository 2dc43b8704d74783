package job

import (
	"fmt"
	"path"
	"path/filepath"
	"strings"
)

// Draft is a job whose files are still to be stored.
type Draft struct {
	Spec Spec
	// Steps has an entry for each of the Spec's, in the same order.
	Steps []StepFiles
	// Via is the site that is to hold the job, or empty for the one that is asked.
	Via string
	// Ignored names each directive that has no effect, with its place and the reason.
	Ignored []string
}

// maxRemarks keeps a script that writes thousands of other scripts from flooding the terminal.
const maxRemarks = 100

// Ignore adds to Ignored as many remarks as a person would read, and counts the rest.
func (d *Draft) Ignore(remarks ...string) {
	n := min(len(remarks), maxRemarks)
	if d.Ignored = append(d.Ignored, remarks[:n]...); n < len(remarks) {
		d.Ignored = append(d.Ignored, fmt.Sprintf("and %d more", len(remarks)-n))
	}
}

// StepFiles is the content that one step of a Draft still lacks. Steps may share the lists, so none may be changed.
type StepFiles struct {
	// Script becomes the step's Script.Body, and Lines its Lines.
	Script, Lines []byte
	// Send becomes the step's Inputs.
	Send []Path
	// Each becomes the step's Each. It is in order of task, and its patterns have been expanded.
	Each []TaskPath
}

// Path is a file or folder of the user's.
type Path struct {
	// Name is as typed. If it is relative, it starts from the absolute folder Dir.
	Name, Dir string
	// Where leads an error about it, as in "flow.yaml:7: send" or "--send".
	Where string
}

// Lands is where p lies in a task's folder: under the name that was typed or, if that leaves Dir, under its last part.
func (p Path) Lands() string {
	if filepath.IsLocal(p.Name) {
		return path.Clean(p.Name)
	}
	return path.Base(path.Join(p.Dir, p.Name))
}

// CheckInside refuses a path, named by a file in the folder dir, whose spelling leads out of the workflow's folder root.
func CheckInside(root, dir, name string) error {
	from, err := filepath.Rel(root, dir)
	if err != nil || path.IsAbs(name) || strings.HasPrefix(name, "~/") || !filepath.IsLocal(path.Join(from, name)) {
		return fmt.Errorf("%.200q leaves the workflow's folder; give a relative path inside it, to a copy or a link", name)
	}
	return nil
}

// TaskPath is a Path for one task alone.
type TaskPath struct {
	// Task is the task's number in its step.
	Task int
	Path
}
