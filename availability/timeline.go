package availability

import (
	"cmp"
	"container/heap"
	"slices"
	"time"
)

// Opening is a number of slots, each room for one task, that come free after some time and then stay free.
type Opening struct {
	Slots int           `msgpack:"slots"`
	In    time.Duration `msgpack:"in,omitempty"`
}

// Openings are in order of time.
type Openings []Opening

// Slots counts all the slots.
func (o Openings) Slots() int {
	n := 0
	for _, p := range o {
		n += p.Slots
	}
	return n
}

// After returns the openings with none sooner than a time.
func (o Openings) After(d time.Duration) Openings {
	later := slices.Clone(o)
	for i := range later {
		later[i].In = max(later[i].In, d)
	}
	return later.Tidy(o.Slots())
}

// Beyond returns the openings without their first n slots.
func (o Openings) Beyond(n int) (rest Openings) {
	for _, p := range o {
		if p.Slots > n {
			rest = append(rest, Opening{p.Slots - n, p.In})
		}
		n = max(n-p.Slots, 0)
	}
	return rest
}

// Tidy sorts openings, keeps the earliest limit slots, and merges neighbours, towards the later, until at most
// MaxOpenings are left.
func (o Openings) Tidy(limit int) Openings {
	var out Openings
	for _, p := range slices.SortedFunc(slices.Values(o), func(a, b Opening) int { return cmp.Compare(a.In, b.In) }) {
		p.Slots = min(p.Slots, limit)
		if p.Slots <= 0 {
			continue
		}
		limit -= p.Slots
		if last := len(out) - 1; last >= 0 && out[last].In == p.In {
			out[last].Slots += p.Slots
		} else {
			out = append(out, p)
		}
	}
	for len(out) > MaxOpenings {
		merged := out[:1]
		for pair := range slices.Chunk(out[1:], 2) {
			merged = append(merged, Opening{pair.Slots(), pair[len(pair)-1].In})
		}
		out = merged
	}
	return out
}

// MaxOpenings bounds the openings in a bid.
const MaxOpenings = 16

// untold stands for the time of a job that has no limit.
const untold = 24 * time.Hour

// Timeline says when a partition's cores and GPUs come free for a job that joins the back of its queue.
type Timeline struct {
	// spare is what comes free, and when, once the whole queue has started.
	spare []release
	// idle is free now but held for the first job that cannot start, which starts after gap.
	idle release
	gap  time.Duration
	// freed has come free since the snapshot. It may be negative.
	freed release
}

// Freed returns the timeline corrected for cores and GPUs given back, or if negative taken, since its snapshot.
func (t Timeline) Freed(cpus, gpus int) Timeline {
	t.freed = release{cpus: cpus, gpus: gpus}
	return t
}

type release struct {
	at         time.Duration
	cpus, gpus int
}

// Forecast books a partition's queue in order, on the jobs' time limits. Jobs for which ours is true are the caller's
// own allocations: it accounts for the running ones itself, and the waiting ones stand for the job that is asking.
func Forecast(p *Partition, ours func(name string) bool) Timeline {
	var free, total release
	for _, h := range p.Hosts {
		free.cpus += h.FreeCPUs
		free.gpus += h.FreeGPUs
	}
	total = free
	var ends releases
	for _, b := range p.Running {
		if !ours(b.Name) {
			ends = append(ends, release{cmp.Or(b.Time, untold), b.CPUs, b.GPUs})
			total.cpus += b.CPUs
			total.gpus += b.GPUs
		}
	}
	heap.Init(&ends)

	var t Timeline
	for _, b := range p.Waiting {
		if ours(b.Name) {
			break
		}
		if b.CPUs > total.cpus || b.GPUs > total.gpus {
			continue
		}
		before := free
		for free.cpus < b.CPUs || free.gpus < b.GPUs {
			r := heap.Pop(&ends).(release)
			free = release{r.at, free.cpus + r.cpus, free.gpus + r.gpus}
		}
		if before.at == 0 && free.at > 0 {
			t.idle, t.gap = before, free.at
		}
		free.cpus -= b.CPUs
		free.gpus -= b.GPUs
		heap.Push(&ends, release{free.at + cmp.Or(b.Time, untold), b.CPUs, b.GPUs})
	}
	t.spare = append(t.spare, free)
	for len(ends) > 0 {
		t.spare = append(t.spare, heap.Pop(&ends).(release))
	}
	return t
}

// Openings returns when up to limit slots of cpus and gpus open for a job of some length; zero is no known length.
func (t Timeline) Openings(cpus, gpus int, length time.Duration, limit int) Openings {
	slots := func(r release) int {
		n := (r.cpus + t.freed.cpus) / cpus
		if gpus > 0 {
			n = min(n, (r.gpus+t.freed.gpus)/gpus)
		}
		return max(n, 0)
	}
	var out Openings
	var sum release
	open := 0
	if length > 0 && length <= t.gap {
		open = slots(t.idle)
		out = append(out, Opening{Slots: open})
	}
	for _, r := range t.spare {
		sum.cpus += r.cpus
		sum.gpus += r.gpus
		if n := slots(sum); n > open {
			out, open = append(out, Opening{n - open, r.at}), n
		}
		if open >= limit {
			break
		}
	}
	return out.Tidy(limit)
}

type releases []release

func (r releases) Len() int           { return len(r) }
func (r releases) Less(i, j int) bool { return r[i].at < r[j].at }
func (r releases) Swap(i, j int)      { r[i], r[j] = r[j], r[i] }
func (r *releases) Push(x any)        { *r = append(*r, x.(release)) }
func (r *releases) Pop() any {
	last := (*r)[len(*r)-1]
	*r = (*r)[:len(*r)-1]
	return last
}
