// Package job says what a user can ask for. A Spec is the job as every site understands it; the option table turns
// flags, #SOUK lines and #SBATCH lines into one.
package job

import (
	"time"

	"github.com/souk/souk/store/blob"
)

// Spec is a job. It names no path of the submitter's machine, except in Into and a step's Chdir.
type Spec struct {
	Name  string `msgpack:"name" json:"name"`
	Steps []Step `msgpack:"steps" json:"steps"`
	// Sites limits where the job may run. Empty means any site.
	Sites []string `msgpack:"sites,omitempty" json:"sites,omitempty"`
	// Here keeps the job at the site that it is submitted to, as a plain #SBATCH script expects.
	Here bool `msgpack:"here,omitempty" json:"here,omitempty"`
	// Probe marks a job that only tests the site. It is never the user's "last" job.
	Probe bool         `msgpack:"probe,omitempty" json:"probe,omitempty"`
	After []Dependency `msgpack:"after,omitempty" json:"after,omitempty"`
	// Into is the absolute folder that fetched files go to by default. Only the client opens it.
	Into string `msgpack:"into,omitempty" json:"into,omitempty"`
	// User is the local account that submitted it, or empty for the node's own. The node sets it.
	User string `msgpack:"user,omitempty" json:"-"`
	// Open lets steps be added to a workflow, which then does not end until it has been closed. It may start with none.
	Open        bool        `msgpack:"open,omitempty" json:"open,omitempty"`
	Granularity Granularity `msgpack:"granularity,omitempty" json:"granularity,omitempty"`
	Notices     Notices     `msgpack:"notices,omitempty" json:"notices,omitzero"`

	Wishes `msgpack:"wishes,noinline"`
}

// Dependency holds a job back until another job of the same site has reached a state.
type Dependency struct {
	When When `msgpack:"when" json:"when"`
	// Job is an id such as "lyon-42", a bare number or "last". It is empty for Singleton.
	Job string `msgpack:"job,omitempty" json:"job,omitempty"`
	// Any is set on all dependencies of a job when one of them is enough.
	Any bool `msgpack:"any,omitempty" json:"any,omitempty"`
}

// When is the state that a Dependency waits for, in sbatch's words.
type When string

// The kinds of dependency.
const (
	AfterStart When = "after"
	AfterOK    When = "afterok"
	AfterNotOK When = "afternotok"
	AfterAny   When = "afterany"
	Singleton  When = "singleton"
)

// Step is one command, run once or as an array. Its tasks are numbered from 0, whatever indexes the user chose;
// Array.Index maps a number to the index that the user and the task see.
type Step struct {
	// Name is set in a workflow. A step of a component has the component's name and a slash before its own.
	Name  string `msgpack:"name,omitempty" json:"name,omitempty"`
	Needs []Need `msgpack:"needs,omitempty" json:"needs,omitempty"`
	// Sites and Require narrow the job's own for this step of a workflow.
	Sites   []string `msgpack:"sites,omitempty" json:"sites,omitempty"`
	Require string   `msgpack:"require,omitempty" json:"require,omitempty"`
	// Command is the program and its arguments, or only the arguments if there is a Script.
	Command []string `msgpack:"command,omitempty" json:"command,omitempty"`
	Script  *Script  `msgpack:"script,omitempty" json:"script,omitempty"`
	// Array is empty for a single task.
	Array Array `msgpack:"array,omitempty" json:"array,omitempty"`
	// Throttle is the most tasks that may run at once, over all sites. Zero means no limit.
	Throttle int `msgpack:"throttle,omitempty" json:"throttle,omitempty"`
	// Lines holds SOUK_LINE for each task in order, each ended by a line feed.
	Lines blob.Ref `msgpack:"lines,omitempty" json:"lines,omitzero"`

	// Need is what one task holds in all, over all its processes and nodes.
	Need Resources `msgpack:"need" json:"need"`
	// Time limits each task. Zero means the site's default.
	Time Seconds `msgpack:"time,omitempty" json:"time_s,omitempty"`
	// Estimate is the expected time of one task by site. The key "" stands for every other site.
	Estimate map[string]Seconds `msgpack:"estimate,omitempty" json:"estimate_s,omitempty"`
	Batch    Batch              `msgpack:"batch,omitempty" json:"batch,omitzero"`

	Booking Booking `msgpack:"booking,omitempty" json:"booking,omitzero"`

	Inputs []Input `msgpack:"inputs,omitempty" json:"inputs,omitempty"`
	// Each is in order of task.
	Each []TaskInput `msgpack:"each,omitempty" json:"each,omitempty"`
	// Data has the path of each data set at the sites where it lies. The node fills in those of a name that has none.
	Data map[string]BySite `msgpack:"data,omitempty" json:"data,omitempty"`
	// Makes is about how many bytes of files a task makes, if the user has said.
	Makes int64 `msgpack:"makes,omitempty" json:"makes,omitempty"`
	// Feeds is set by the buyer on a step whose files others need. FetchNone keeps those from coming back.
	Feeds     bool `msgpack:"feeds,omitempty" json:"-"`
	FetchNone bool `msgpack:"fetch_none,omitempty" json:"fetch_none,omitempty"`
	// Fetch narrows what comes back to these patterns. Empty means every file that the task made or changed.
	Fetch []string `msgpack:"fetch,omitempty" json:"fetch,omitempty"`
	// Env is KEY=VALUE pairs.
	Env []string `msgpack:"env,omitempty" json:"env,omitempty"`
	// Chdir is an absolute folder that the site already has. With it no files travel.
	Chdir string `msgpack:"chdir,omitempty" json:"chdir,omitempty"`
	// Stdout and Stderr are file name patterns as in sbatch, relative to the task's folder. With Stdout alone, both
	// streams go to that file.
	Stdout string `msgpack:"stdout,omitempty" json:"stdout,omitempty"`
	Stderr string `msgpack:"stderr,omitempty" json:"stderr,omitempty"`
	Append bool   `msgpack:"append,omitempty" json:"append,omitempty"`

	Retries   int  `msgpack:"retries,omitempty" json:"retries,omitempty"`
	NoRequeue bool `msgpack:"no_requeue,omitempty" json:"no_requeue,omitempty"`

	// Checkpoint says that a task saves itself on SIGUSR1. CheckpointEvery, if set, is how often it is asked to, or zero
	// for only when it must. Saves is set by the buyer.
	Checkpoint      bool     `msgpack:"checkpoint,omitempty" json:"checkpoint,omitempty"`
	CheckpointEvery *Seconds `msgpack:"checkpoint_every,omitempty" json:"checkpoint_every_s,omitempty"`
	Saves           *Saves   `msgpack:"saves,omitempty" json:"-"`
}

// Tasks counts the step's tasks.
func (s *Step) Tasks() int { return max(s.Array.Len(), 1) }

// Repeatable reports whether a task that may have started can be run again without asking.
func (s *Step) Repeatable() bool { return !s.NoRequeue && s.Chdir == "" }

// Files lists the content that a site must fetch before it can run the step.
func (s *Step) Files() []blob.Ref {
	refs := append(s.Saves.Archives(), s.Lines)
	if s.Script != nil {
		refs = append(refs, s.Script.Body)
	}
	for _, in := range s.Inputs {
		refs = append(refs, in.Content)
	}
	for _, in := range s.Each {
		refs = append(refs, in.Content)
	}
	return blob.Files(refs...)
}

// Script is a program that travels with the job. It is kept outside the task's folder.
type Script struct {
	Name string `msgpack:"name" json:"name"`
	// Body starts with "#!" and has line feeds alone.
	Body blob.Ref `msgpack:"body" json:"body"`
	// Sbatch is set if it has #SBATCH lines, and so expects Slurm's variables.
	Sbatch bool `msgpack:"sbatch,omitempty" json:"sbatch,omitempty"`
}

// Input is a file or folder that every task finds in its own folder.
type Input struct {
	// Path is relative and stays inside the task's folder.
	Path string `msgpack:"path" json:"path"`
	Mode uint32 `msgpack:"mode" json:"mode"`
	// Folder says that Content is an archive, in the format of package pack, of what lies under Path.
	Folder  bool     `msgpack:"folder,omitempty" json:"folder,omitempty"`
	Content blob.Ref `msgpack:"content" json:"content"`
	// Made is set by the buyer on the files of a needed step. Such folders may lie inside each other, and a file of them
	// may be had From other sites than the buyer.
	Made bool     `msgpack:"made,omitempty" json:"-"`
	From []string `msgpack:"from,omitempty" json:"-"`
}

// Resources is an amount of a machine. A need of zero memory is not accounted.
type Resources struct {
	CPUs  int `msgpack:"cpus,omitempty" json:"cpus"`
	MemMB int `msgpack:"mem_mb,omitempty" json:"mem_mb"`
	GPUs  int `msgpack:"gpus,omitempty" json:"gpus"`
}

// Plus returns r with n times s added; n may be negative.
func (r Resources) Plus(s Resources, n int) Resources {
	return Resources{r.CPUs + n*s.CPUs, r.MemMB + n*s.MemMB, r.GPUs + n*s.GPUs}
}

// Holds returns how many of need, which has at least one core, fit in r.
func (r Resources) Holds(need Resources) int {
	n := r.CPUs / need.CPUs
	if need.MemMB > 0 {
		n = min(n, r.MemMB/need.MemMB)
	}
	if need.GPUs > 0 {
		n = min(n, r.GPUs/need.GPUs)
	}
	return max(n, 0)
}

// Batch is what a step asks of the batch system beyond Need.
type Batch struct {
	// NTasks is the number of processes, each with Need.CPUs / NTasks cores. Zero means that none was given.
	NTasks int `msgpack:"ntasks,omitempty" json:"ntasks,omitempty"`
	// Nodes is the number of machines, over which Need is spread evenly. Zero leaves it to the LRM.
	Nodes   int    `msgpack:"nodes,omitempty" json:"nodes,omitempty"`
	GPUType string `msgpack:"gpu_type,omitempty" json:"gpu_type,omitempty"`
	// Own asks for an allocation for each task alone. Several processes or nodes, srun and Exclusive all set it.
	Own       bool `msgpack:"own,omitempty" json:"own,omitempty"`
	Exclusive bool `msgpack:"exclusive,omitempty" json:"exclusive,omitempty"`
	// Srun is set if the command calls srun, which only a Slurm site has.
	Srun       bool   `msgpack:"srun,omitempty" json:"srun,omitempty"`
	Partition  BySite `msgpack:"partition,omitempty" json:"partition,omitempty"`
	Account    BySite `msgpack:"account,omitempty" json:"account,omitempty"`
	QOS        BySite `msgpack:"qos,omitempty" json:"qos,omitempty"`
	Constraint BySite `msgpack:"constraint,omitempty" json:"constraint,omitempty"`
	// Sbatch is further options, each "--name" or "--name=value", that only Slurm can honour, such as --reservation.
	// A step that has any is Own, and other sites refuse it.
	Sbatch []string `msgpack:"sbatch,omitempty" json:"sbatch,omitempty"`
	// Queue is one of a site's own queues. BestEffort tasks use idle cores, and are stopped when others want those.
	Queue      BySite `msgpack:"queue,omitempty" json:"queue,omitempty"`
	BestEffort bool   `msgpack:"best_effort,omitempty" json:"best_effort,omitempty"`
	// Container is an Apptainer image to run the command in.
	Container string `msgpack:"container,omitempty" json:"container,omitempty"`
}

// BySite is a value for each site. The key "" stands for every other site.
type BySite map[string]string

// At returns the value for a site.
func (b BySite) At(site string) string {
	if v, ok := b[site]; ok {
		return v
	}
	return b[""]
}

// Seconds is a duration as JSON and people give it.
type Seconds float64

// Duration converts s.
func (s Seconds) Duration() time.Duration { return time.Duration(float64(s) * float64(time.Second)) }

// InSeconds converts d.
func InSeconds(d time.Duration) Seconds { return Seconds(d.Seconds()) }
