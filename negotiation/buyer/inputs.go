package buyer

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path"
	"slices"
	"strconv"

	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/pack"
)

// A step can need so many large archives, and small ones of so many bytes together.
const (
	maxLarge = 10_000
	maxSmall = 1 << 30
)

// inputs is the files that the tasks of a step need of others, for one site.
type inputs struct {
	*Buyer
	job  *Job
	step int
	site string
	// but is a need whose files the site will have by itself.
	but *graph.Edge
	// wanting is the tasks whose files cannot be had just now.
	wanting []int
}

func (b *Buyer) gather(j *Job, step int, site string, but *graph.Edge) *inputs {
	return &inputs{Buyer: b, job: j, step: step, site: site, but: but}
}

// sources yields the folder and the product of each task that one task needs alone, or with a task of -1 that all need.
func (in *inputs) sources(task int) func(yield func(string, *product) bool) {
	f := in.job.flow
	return func(yield func(string, *product) bool) {
		for _, e := range f.Needs(in.step) {
			parent, first := &f.Steps[e.Parent], f.First(e.Parent)
			if e.As == "" || e == in.but || e.Each != (task >= 0) {
				continue
			}
			if e.Each || len(parent.Array) == 0 {
				if !yield(e.As, &f.last[first+max(task-f.First(in.step), 0)]) {
					return
				}
				continue
			}
			for n := range parent.Tasks() {
				if !yield(path.Join(e.As, strconv.Itoa(parent.Array.Index(n))), &f.last[first+n]) {
					return
				}
			}
		}
	}
}

// atHand reports whether the site could get all of sources(task) now, and sets about those that it could not.
func (in *inputs) atHand(task int) bool {
	all := true
	for _, p := range in.sources(task) {
		switch file := p.file; {
		case file == nil || file.here:
			continue
		case file.lost():
			in.remake(in.job, file)
		case file.doubted || in.Foreign(in.site):
			in.job.flow.want(file)
		case len(in.reachable(file.holders)) > 0:
			continue
		default:
			in.job.stalled = fmt.Sprintf("it needs files from %s, which cannot be reached", file.holders[0])
		}
		all = false
	}
	return all
}

// within returns those of some tasks whose files are at hand. It fails them all if they need more than can be sent.
func (in *inputs) within(tasks span.Set) span.Set {
	large, small := 0, int64(0)
	for _, p := range in.sources(-1) {
		if p.file != nil {
			large++
		} else {
			small += p.size
		}
	}
	if large > maxLarge || small > maxSmall {
		for task := range tasks.All() {
			try, _ := in.job.Pending.find(task)
			in.spoil(in.job, task, "", try.Attempt, fmt.Sprintf("it needs the files of too many tasks: at most %d with over 16 KiB each, "+
				"and 1 GiB from the others; merge them in two steps", maxLarge))
		}
		in.job.Pending = in.job.Pending.without(tasks)
		return nil
	}
	common := in.atHand(-1)
	for task := range tasks.All() {
		if !common || !in.atHand(task) {
			in.wanting = append(in.wanting, task)
		}
	}
	return tasks.Minus(span.Of(in.wanting...))
}

func (in *inputs) input(folder string, p *product) job.Input {
	input := job.Input{Path: folder, Mode: 0o755, Folder: true, Made: true, Content: p.content()}
	if p.file != nil && !in.Foreign(in.site) {
		from := in.reachable(p.file.holders)
		slices.SortStableFunc(from, func(x, y string) int { return int(min(max(in.Speed(y, in.site)-in.Speed(x, in.site), -1), 1)) })
		input.From = from[:min(len(from), 3)]
	}
	return input
}

// derive returns the step as a seller gets it for the first of some tasks, and those tasks.
func (in *inputs) derive(tasks span.Set) (*job.Step, span.Set) {
	f := in.job.flow
	step, base := f.Steps[in.step], f.First(in.step)
	step.Needs, step.Sites, step.Require, step.Inputs = nil, nil, "", slices.Clone(step.Inputs)
	step.Feeds = in.job.Open || slices.ContainsFunc(f.Children(in.step), func(e *graph.Edge) bool { return e.As != "" })
	small := false
	for folder, p := range in.sources(-1) {
		if small = small || p.file == nil; p.file != nil {
			step.Inputs = append(step.Inputs, in.input(folder, p))
		}
	}
	if small {
		step.Inputs = append(step.Inputs, job.Input{Path: ".", Mode: 0o755, Folder: true, Made: true, Content: in.merged()})
	}
	own := &f.Steps[in.step]
	step.Each, tasks = portion(tasks, func(task int) []job.TaskInput {
		each := own.EachOf(one(task - base))
		for folder, p := range in.sources(task) {
			each = append(each, job.TaskInput{Task: task - base, Input: in.input(folder, p)})
		}
		return each
	})
	return &step, tasks
}

// merged joins the small archives that all the step's tasks need into one, which is far quicker to send and to unpack.
func (in *inputs) merged() blob.Ref {
	var archive bytes.Buffer
	// A buffer takes any write, and what is damaged in a part is left out as it would be where it is unpacked.
	_ = pack.Merge(&archive, func(yield func(string, []byte) bool) {
		for folder, p := range in.sources(-1) {
			if p.file == nil && !yield(folder, p.content().Data) {
				return
			}
		}
	})
	if archive.Len() <= blob.MaxInline {
		return blob.Inline(archive.Bytes())
	}
	sum := sha256.Sum256(archive.Bytes())
	ref := blob.Ref{Size: int64(archive.Len()), Sum: blob.Sum(hex.EncodeToString(sum[:]))}
	if f := in.job.flow; f.files[ref.Sum] == nil {
		f.files[ref.Sum] = &file{ref: ref, here: true}
		in.Out.Contents = append(in.Out.Contents, archive.Bytes())
		in.keep(in.job, []blob.Ref{ref})
	}
	return ref
}

// brought lists the files of other tasks among a derived step's inputs.
func brought(step *job.Step) (sums []blob.Sum) {
	for in := range step.AllInputs {
		if len(in.From) > 0 {
			sums = append(sums, in.Content.Sum)
		}
	}
	return sums
}
