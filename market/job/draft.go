package job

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

// TaskPath is a Path for one task alone.
type TaskPath struct {
	// Task is the task's number in its step.
	Task int
	Path
}
