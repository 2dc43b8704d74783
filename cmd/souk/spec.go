package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/node/client"
)

func (c *cli) spec() *cobra.Command {
	return c.takesJob(&cobra.Command{
		Use:     "spec",
		Short:   "Show a job as Souk understands it; needs no node",
		Example: "  souk spec job.sbatch",
	}, func(cmd *cobra.Command, draft job.Draft) error {
		spec, err := client.Describe(cmd.Context(), draft)
		if err != nil {
			return err
		}
		if _, err := policy.For(&spec.Wishes); err != nil {
			c.remark("%v, and any ranking in the node's policy.ad", err)
		}
		view := specView{Spec: spec, Via: draft.Via, Steps: []stepView{}, Ignored: list(draft.Ignored)}
		for _, step := range spec.Steps {
			view.Steps = append(view.Steps, viewStep(spec, step))
		}
		return c.show(view, func(w io.Writer) { writeSpec(w, view) })
	})
}

// specView is a spec with its sizes spelled out, and without the content of its files.
type specView struct {
	job.Spec
	Steps   []stepView `json:"steps"`
	Ignored []string   `json:"ignored"`
	Via     string     `json:"via,omitempty"`
}

type stepView struct {
	job.Step
	Name  string `json:"name"`
	Tasks int    `json:"tasks"`
	// CPUs is the cores of each process, as --cpus gives it. GPUs and MemMB are of the whole task, like Need.
	CPUs   int         `json:"cpus"`
	NTasks int         `json:"ntasks"`
	Nodes  int         `json:"nodes"`
	GPUs   int         `json:"gpus"`
	MemMB  int         `json:"mem_mb"`
	Time   job.Seconds `json:"time_s"`
}

func viewStep(spec job.Spec, s job.Step) stepView {
	s.Lines.Data = nil
	if s.Script != nil {
		s.Script.Body.Data = nil
	}
	for i := range s.Inputs {
		s.Inputs[i].Content.Data = nil
	}
	for i := range s.Each {
		s.Each[i].Content.Data = nil
	}
	processes := cmp.Or(s.Batch.NTasks, s.Batch.Nodes, 1)
	return stepView{
		Step: s, Name: cmp.Or(s.Name, spec.Name), Tasks: s.Tasks(), CPUs: s.Need.CPUs / processes, NTasks: processes,
		Nodes: max(s.Batch.Nodes, 1), GPUs: s.Need.GPUs, MemMB: s.Need.MemMB, Time: s.Time,
	}
}

func writeSpec(w io.Writer, v specView) {
	t := newTable(w)
	t.field("Name", v.Name)
	for _, step := range v.Steps {
		if v.Workflow() {
			t.row("")
			writeLinks(t, step.Step)
		}
		writeStep(t, step)
	}
	if v.Workflow() {
		t.row("")
		t.field("Granularity", cmp.Or(string(v.Granularity), "adaptive"))
	}
	t.field("Held at", v.Via)
	if v.Here {
		t.field("Sites", "only this one")
	} else {
		t.field("Sites", cmp.Or(strings.Join(v.Sites, ", "), "any"))
	}
	writeWishes(t, v.Wishes)
	for i, d := range v.After {
		label := "After"
		if i > 0 && d.Any {
			label = "Or after"
		}
		t.field(label, strings.TrimSuffix(string(d.When)+":"+d.Job, ":"))
	}
	if len(v.Notices.Events) > 0 {
		t.field("Notify", strings.Trim(fmt.Sprint(v.Notices.Events), "[]"))
	}
	t.field("Mail to", v.Notices.Mail)
	t.field("Into", v.Into)
	for _, ignored := range v.Ignored {
		t.field("No effect", ignored)
	}
	t.end()
}

func writeWishes(t *table, w job.Wishes) {
	t.field("Require", w.Require)
	t.field("Rank", w.Rank)
	t.field("Partners", partnersText(w.Partners))
	if w.NoSubcontract {
		t.field("Subcontract", "no")
	}
	if w.Plan == "" && w.Rank != "" {
		w.Plan = plan.Ranked
	}
	t.field("Plan", cmp.Or(w.Plan, "the policy's, or else "+plan.Balanced))
	writeLimits(t, w.Budget, w.TestBudget, w.Worth)
	if w.TestJobs > 0 {
		t.field("Test jobs", number(w.TestJobs)+" at each site")
	}
	t.field("Begin", clock(w.Begin))
	t.field("Deadline", clock(w.Deadline))
	if w.Window != nil {
		t.field("Window", w.Window.String())
	}
	if w.Policy != "" {
		t.field("Policy", cmp.Or(w.PolicyPath, "read once, so edits have no effect"))
	}
}

func writeLimits(t *table, budget, testBudget, worth *money.Amount) {
	t.field("Budget", credits(budget))
	t.field("Test budget", credits(testBudget))
	t.field("An hour is worth", credits(worth))
}

func partnersText(owners []string) string {
	if slices.Contains(owners, job.AnyOwner) {
		return "any"
	}
	return strings.Join(owners, ", ")
}

// writeLinks shows what only a workflow's step has.
func writeLinks(t *table, s job.Step) {
	t.field("Step", s.Name)
	for _, need := range s.Needs {
		text := need.Step
		if need.Each {
			text += ", task by task"
		}
		if need.When != job.WhenDone {
			text += ", when " + string(need.When)
		}
		if need.As != "" {
			text += ", with its files in " + need.As + "/"
		}
		t.field("Needs", text)
	}
	t.field("Only at", strings.Join(s.Sites, ", "))
	t.field("Only if", s.Require)
}

func writeStep(t *table, s stepView) {
	if s.Script != nil {
		t.field("Script", shellWords(append([]string{s.Script.Name}, s.Command...)))
	} else {
		t.field("Command", shellWords(s.Command))
	}
	t.field("Tasks", taskText(s))
	t.field("Each needs", needText(s))
	if s.Time > 0 {
		t.field("Time limit", job.FormatTime(s.Time.Duration()))
	} else {
		t.field("Time limit", "the site's default")
	}
	t.field("Estimate", bySite(s.Estimate, roughly))
	same := func(value string) string { return value }
	t.field("Partition", bySite(s.Batch.Partition, same))
	t.field("Account", bySite(s.Batch.Account, same))
	t.field("QOS", bySite(s.Batch.QOS, same))
	t.field("Constraint", bySite(s.Batch.Constraint, same))
	t.field("Queue", bySite(s.Batch.Queue, same))
	if s.Batch.BestEffort {
		t.field("Best effort", "yes")
	}
	t.field("For Slurm", shellWords(s.Batch.Sbatch))
	t.field("Container", s.Batch.Container)
	t.field("Folder", s.Chdir)
	for _, in := range s.Inputs {
		t.field("Sends", fmt.Sprintf("%s (%s)", in.Path, humanize.Bytes(uint64(in.Content.Size))))
	}
	if len(s.Each) > 0 {
		var size int64
		for _, in := range s.Each {
			size += in.Content.Size
		}
		t.field("Sends each", fmt.Sprintf("%s in all (%s)", count(len(s.Each), "path"), humanize.Bytes(uint64(size))))
	}
	t.field("Data", strings.Join(slices.Sorted(maps.Keys(s.Data)), ", "))
	if s.FetchNone {
		t.field("Fetches", "nothing")
	} else if s.Chdir == "" {
		t.field("Fetches", cmp.Or(shellWords(s.Fetch), "every file that a task makes"))
	}
	t.field("Output", s.Stdout)
	t.field("Errors", s.Stderr)
	t.field("Variables", shellWords(s.Env))
	if s.Retries > 0 {
		t.field("Retries", number(s.Retries))
	}
	t.field("Checkpoints", checkpointText(s.Checkpoint, s.CheckpointEvery))
	if !s.Repeatable() {
		t.field("If lost", "not run again unasked")
	}
}

func taskText(s stepView) string {
	text := number(s.Tasks)
	if len(s.Array) > 0 {
		text += fmt.Sprintf(", from index %d to %d", s.Array.Index(0), s.Array.Index(s.Tasks-1))
	}
	if s.Throttle > 0 {
		text += ", at most " + number(s.Throttle) + " at once"
	}
	return text
}

func needText(s stepView) string {
	text := count(s.Need.CPUs, "core")
	if s.NTasks > 1 {
		text += " for " + number(s.NTasks) + " processes"
	}
	if s.Batch.Nodes > 0 {
		text += " on " + count(s.Nodes, "machine")
	}
	if s.MemMB > 0 {
		text += ", " + humanize.IBytes(uint64(s.MemMB)<<20)
	}
	if s.GPUs > 0 {
		text += ", " + count(s.GPUs, strings.TrimSpace(s.Batch.GPUType+" GPU"))
	}
	if s.Batch.Exclusive {
		text += ", whole machines"
	}
	if s.Batch.Own {
		text += ", a batch job of its own"
	}
	return text
}

// bySite shows values as their flags take them.
func bySite[V any](values map[string]V, text func(V) string) string {
	sites := slices.Sorted(maps.Keys(values))
	for i, site := range sites {
		sites[i] = strings.TrimPrefix(site+"="+text(values[site]), "=")
	}
	return strings.Join(sites, ", ")
}

var plainWord = regexp.MustCompile(`^[\pL\pN_./=:,+@%-]+$`)

// shellWords shows where each word ends.
func shellWords(words []string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
