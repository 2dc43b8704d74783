package buyer

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/schedule"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// custody knows where the files of a workflow's tasks are. Small ones come with their results. A large one stays where
// it was made, and goes from there to whoever needs it; the buyer collects it in the background if the user is to get it.
type custody struct {
	// last has an entry for every task.
	last  []product
	files map[blob.Sum]*file
	// wanted is the files to collect, in order. Some may have come or gone since.
	wanted []*file
	// fetching has the sites that are being asked, and failures how often in a row that broke.
	fetching map[string]bool
	failures map[string]int
	retry    negotiation.Alarm
}

func newCustody() custody {
	return custody{files: map[blob.Sum]*file{}, fetching: map[string]bool{}, failures: map[string]int{}}
}

// product is what a task's last attempt left for others.
type product struct {
	site    string
	attempt int
	// head is a small archive without the zeros at its end, which are most of it, and size its full length.
	head []byte
	size int64
	file *file
}

func (p *product) content() blob.Ref {
	if p.file != nil {
		return p.file.ref
	}
	return blob.Inline(append(slices.Clone(p.head), make([]byte, int(p.size)-len(p.head))...))
}

// file is a large archive.
type file struct {
	ref blob.Ref
	// holders is the sites that should have it, if it is not here.
	holders []string
	here    bool
	// returns is set if the user is to get it, doubted if a seller could not, and asked while it is in wanted.
	returns, doubted, asked bool
	makers                  []int
}

func (f *file) lost() bool { return !f.here && len(f.holders) == 0 }

// note takes a task's record. Here says whether its files are.
func (f *flow) note(step int, r *Record, here bool) {
	ref := r.Result.Kept
	if r.State != Done || ref.IsZero() {
		// A task that failed leaves what came back, and so does one of an open job that nothing needed yet.
		ref, here = r.Result.Made, true
	}
	p := &f.last[r.Result.Task]
	*p = product{site: r.Site, attempt: r.Attempt, size: ref.Size}
	if r.State == Done {
		f.learn(step, &f.Steps[step], r.Site, r.Result.Took, ref.Size)
	}
	if ref.Sum == "" {
		p.head = bytes.Clone(bytes.TrimRight(ref.Data, "\x00"))
		return
	}
	if p.file = f.files[ref.Sum]; p.file == nil {
		p.file = &file{ref: ref}
		f.files[ref.Sum] = p.file
	}
	p.file.here, p.file.makers = p.file.here || here, append(p.file.makers, r.Result.Task)
	if !here {
		p.file.hold(r.Site)
	}
	if r.Returns {
		p.file.returns = true
		f.want(p.file)
	}
}

func (f *file) hold(site string) {
	if !slices.Contains(f.holders, site) {
		f.holders = append(f.holders, site)
	}
}

// forget notes that a task is to run again, wherever the next plan says.
func (f *flow) forget(task int) {
	if old := f.last[task].file; old != nil {
		old.makers = slices.DeleteFunc(old.makers, func(maker int) bool { return maker == task })
	}
	f.last[task], f.site[task] = product{}, schedule.Nowhere
}

// delivered notes, if a task has run, that its site has a copy of what its contract brought.
func (f *flow) delivered(c *contract, ran bool) {
	if !ran {
		return
	}
	for _, sum := range c.brings {
		if file := f.files[sum]; file != nil {
			file.hold(c.Seller)
		}
	}
	c.brings = nil
}

func (f *flow) want(file *file) {
	if !file.here && !file.asked {
		file.asked, f.wanted = true, append(f.wanted, file)
	}
}

// doubt takes a seller's word that it could not get some files, and reports whether any is a task's. The buyer then
// fetches those itself, which either finds them lost or gives a way round for two sites that cannot reach each other.
func (b *Buyer) doubt(c *contract, sums []blob.Sum) (some bool) {
	if f := c.job.flow; f != nil && !b.Foreign(c.Seller) {
		for _, sum := range sums {
			if file := f.files[sum]; file != nil && !file.here {
				file.doubted, some = true, true
				f.want(file)
			}
		}
	}
	return some
}

func (b *Buyer) reachable(sites []string) []string {
	return slices.DeleteFunc(slices.Clone(sites), func(site string) bool { return !b.Members[site] })
}

// collecting reports whether files that the user is to get are still elsewhere. A cancelled job does not wait for a site
// that is away.
func (b *Buyer) collecting(j *Job) bool {
	return j.flow != nil && slices.ContainsFunc(j.flow.wanted, func(f *file) bool {
		return f.returns && !f.here && len(f.makers) > 0 && (!j.Stopping || len(b.reachable(f.holders)) > 0)
	})
}

// collect fetches wanted files, a batch at a time from each site, and has those that are lost made again.
func (b *Buyer) collect(j *Job) {
	const batchFiles, batchBytes = 512, 1 << 30
	f := j.flow
	f.wanted = slices.DeleteFunc(f.wanted, func(file *file) bool {
		if file.lost() && file.returns && !j.Stopping {
			b.remake(j, file)
		}
		file.asked = !file.here && !file.lost() && len(file.makers) > 0
		return !file.asked
	})
	if f.retry.IsSet() {
		return
	}
	files, sizes := map[string][]blob.Ref{}, map[string]int64{}
	for _, file := range f.wanted {
		i := slices.IndexFunc(file.holders, func(site string) bool { return b.Members[site] })
		if i < 0 {
			j.stalled = fmt.Sprintf("it needs files from %s, which cannot be reached", file.holders[0])
		} else if site := file.holders[i]; !f.fetching[site] && len(files[site]) < batchFiles && sizes[site] < batchBytes {
			files[site], sizes[site] = append(files[site], file.ref), sizes[site]+file.ref.Size
		}
	}
	for _, site := range slices.Sorted(maps.Keys(files)) {
		f.fetching[site], b.Out.Urgent = true, true
		b.Out.Fetches = append(b.Out.Fetches, negotiation.Fetch{Site: site, Job: j.Number, Files: files[site]})
	}
}

// collected takes the answer to such a fetch.
func (b *Buyer) collected(now time.Time, fetch negotiation.Fetch, end negotiation.Fetched) {
	j := b.jobs[fetch.Job]
	if j == nil || j.flow == nil {
		return
	}
	f := j.flow
	delete(f.fetching, fetch.Site)
	b.unpark(j)
	if end.Failure != "" && len(end.Missing) == 0 {
		j.stalled = fmt.Sprintf("its files cannot be fetched from %s: %s", fetch.Site, end.Failure)
		f.retry.Ring = func(time.Time) { b.stir(j) }
		b.Clock.SetBy(&f.retry, now.Add(negotiation.Resend(f.failures[fetch.Site])))
		f.failures[fetch.Site]++
		return
	}
	delete(f.failures, fetch.Site)
	for _, ref := range fetch.Files {
		switch file := f.files[ref.Sum]; {
		case file == nil:
		case slices.Contains(end.Missing, ref.Sum):
			file.holders = slices.DeleteFunc(file.holders, func(site string) bool { return site == fetch.Site })
		default:
			file.here = true
			b.keep(j, []blob.Ref{ref})
			if file.returns {
				j.Revision++
				j.Made = j.Revision
				b.changed.Add(j)
			}
		}
	}
}

// remake runs again the tasks that made a file that is lost. Their own inputs are looked for when their turn comes.
func (b *Buyer) remake(j *Job, lost *file) {
	f := j.flow
	for _, task := range slices.Clone(lost.makers) {
		last := f.last[task]
		if f.Outcome(task) != graph.Done {
			continue
		}
		j.uncount(&Record{State: Done, Site: last.site})
		if f.forget(task); f.Steps[f.StepOf(task)].Repeatable() {
			j.Pending = j.Pending.with(Try{Attempt: last.attempt + 1}, one(task))
			b.mark(j, one(task), graph.Idle)
			continue
		}
		b.spoil(j, task, last.site, last.attempt, "site "+last.site+" lost its files, and it may not run again unasked")
	}
	b.changed.Add(j)
	b.want(j)
}

// spoil fails a task for a reason that lies outside any attempt.
func (b *Buyer) spoil(j *Job, task int, site string, attempt int, note string) {
	r := work.Result{Task: task, Outcome: work.Lost, Note: note}
	b.fail(j, &r)
	j.Revision++
	negotiation.Put(&b.Out, taskKey(j.Number, task), Record{State: Failed, Site: site, Attempt: attempt, Result: r})
	b.changed.Add(j)
}

// loseHolders gives up the copies at some sites.
func (b *Buyer) loseHolders(gone func(site string) bool) {
	for _, j := range b.sortedJobs() {
		if j.flow == nil {
			continue
		}
		for _, file := range j.flow.files {
			file.holders = slices.DeleteFunc(file.holders, gone)
		}
		b.unpark(j)
	}
}

// keepFor is how long sellers keep the files of a workflow that failed.
const keepFor = 7 * 24 * time.Hour

func (b *Buyer) setRetryable(j *Job, on bool) {
	name := key("", j.Number)
	if on {
		b.retryable[name] = j.Ended
		negotiation.Put(&b.Out, retryableKey+name, j.Ended)
	} else if _, was := b.retryable[name]; was {
		delete(b.retryable, name)
		b.Out.Delete(retryableKey + name)
	}
}

func (b *Buyer) release(j *Job) {
	for _, site := range slices.Sorted(maps.Keys(j.Sites)) {
		if j.Workflow && site != b.Site && !b.Foreign(site) {
			b.Out.Send(site, negotiation.Message{Release: &negotiation.JobRef{Epoch: b.Epoch, Job: j.Number}})
		}
	}
}

// Keeping answers a seller that keeps files for a job, if it need not.
func (b *Buyer) Keeping(now time.Time, seller string, ref negotiation.JobRef) {
	ended, retryable := b.retryable[key("", ref.Job)]
	if ref.Epoch != b.Epoch || b.jobs[ref.Job] == nil && (!retryable || now.Sub(ended) > keepFor) {
		b.Out.Send(seller, negotiation.Message{Release: &ref})
	}
}
