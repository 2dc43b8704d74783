package gridengine

import (
	"cmp"
	"context"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
)

// anyQueue is the default partition of a site with several queues. Grid Engine has no default queue: a job that names
// none may run in all, and many sites ask their users to name none.
const anyQueue = "any"

// Snapshot implements lrm.Driver. It shows the batch queues that this account may use.
func (d *Driver) Snapshot(ctx context.Context) (availability.Snapshot, error) {
	user, err := d.run.User(ctx)
	if err != nil {
		return availability.Snapshot{}, err
	}
	rs, err := d.resources.Get(ctx, d.askResources)
	if err != nil {
		return availability.Snapshot{}, err
	}
	// qstat -U would also hide the jobs of other queues on the same hosts.
	usable, err := d.run.Ask(ctx, "qselect", "-U", user)
	if err != nil {
		return availability.Snapshot{}, err
	}
	v := view{gpu: rs.gpu(), gpuType: rs.find(command.GPUTypeKeys...).name, now: time.Now()}
	shown := slices.DeleteFunc([]string{"slots", "h_rt", "s_rt", "mem_total", v.gpu.name, v.gpuType}, func(s string) bool { return s == "" })
	list, err := ask[listing](ctx, d, "qstat", "-f", "-r", "-u", "*", "-F", strings.Join(shown, ","))
	if err != nil {
		return availability.Snapshot{}, err
	}
	return v.snapshot(list, strings.Fields(usable)), nil
}

// view is what it takes to make sense of a listing.
type view struct {
	gpu     resource
	gpuType string
	now     time.Time
}

// load is what the jobs of all queues hold of a host.
type load struct {
	slots int
	gpus  float64
}

func (v view) snapshot(list listing, usable []string) availability.Snapshot {
	loads := map[string]load{}
	for _, in := range list.Instances {
		l := loads[in.host()]
		l.slots += int(max(in.Used, in.Reserved))
		for _, j := range in.Jobs {
			l.gpus += v.gpus(j)
		}
		loads[in.host()] = l
	}
	slices.Sort(usable)
	var open []instance
	for _, in := range list.Instances {
		if _, found := slices.BinarySearch(usable, in.Name); found && strings.Contains(in.Type, "B") && in.Total > 0 {
			open = append(open, in)
		}
	}

	var c command.Census
	queues := partitions(open)
	for _, p := range queues {
		c.Partition(p)
	}
	// A host joins anyQueue as its best instance, which must therefore come first.
	slices.SortStableFunc(open, func(a, b instance) int { return cmp.Compare(b.worth(), a.worth()) })
	for _, in := range open {
		h := v.host(in, loads[in.host()])
		c.Host(in.queue(), h)
		c.Host(anyQueue, h)
	}
	for _, in := range list.Instances {
		for _, j := range in.Jobs {
			b := v.booking(j)
			start, _ := time.Parse("2006-01-02T15:04:05", j.Start)
			b.Time = command.Left(cmp.Or(b.Time, in.Resources.limit()), v.now.Sub(start))
			c.Running(b, []string{in.host()})
		}
	}
	// qstat lists waiting jobs by priority.
	for _, j := range list.Waiting {
		if state, _ := stage(j.State); state != lrm.Waiting {
			continue
		}
		for _, p := range queues {
			if p.Name == anyQueue || j.takes(p.Name) {
				c.Waiting(p.Name, v.booking(j), command.Tasks(j.Tasks))
			}
		}
	}
	return c.Snapshot()
}

// partitions returns the queues of the instances, the default first.
func partitions(open []instance) []availability.Partition {
	byName := map[string]availability.Partition{}
	for _, in := range open {
		for _, name := range []string{in.queue(), anyQueue} {
			p, known := byName[name]
			limit := in.Resources.limit()
			if !known || p.MaxTime > 0 && (limit == 0 || limit > p.MaxTime) {
				p.MaxTime, p.DefaultTime = limit, limit
			}
			p.Name, p.Closed = name, (p.Closed || !known) && in.down()
			byName[name] = p
		}
	}
	all := byName[anyQueue]
	delete(byName, anyQueue)
	var queues []availability.Partition
	if len(byName) > 1 {
		queues = append(queues, all)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		queues = append(queues, byName[name])
	}
	if len(queues) > 0 {
		queues[0].Default = true
	}
	return queues
}

func (in instance) queue() string { name, _, _ := strings.Cut(in.Name, "@"); return name }
func (in instance) host() string  { _, name, _ := strings.Cut(in.Name, "@"); return name }

// down is true in every state but a load alarm, which only means busy.
func (in instance) down() bool { return strings.Trim(in.State, "a") != "" }

func (in instance) worth() int32 {
	if in.down() {
		return 0
	}
	return in.Total
}

func (v view) host(in instance, used load) availability.Host {
	h := availability.Host{
		Name: in.host(), Down: in.down(), CPUs: int(in.Total),
		MemMB: command.Megabytes(in.Resources.get("mem_total").Value),
	}
	slots := in.Resources.get("slots")
	if slots.Source == "hc" {
		h.CPUs = min(h.CPUs, command.Number(slots.Value)+used.slots)
	}
	if in.State == "" {
		h.FreeCPUs = min(command.Number(slots.Value), h.CPUs-used.slots)
	}
	// Grid Engine shows only what is left, without its fraction. A stock for the whole cluster (gc) is no host's.
	if left := in.Resources.get(v.gpu.name); left.Source == "hc" || left.Source == "qc" {
		h.FreeGPUs = command.Number(left.Value)
		h.GPUs = h.FreeGPUs + whole(used.gpus)
		h.GPUType = in.Resources.get(v.gpuType).Value
	}
	return h
}

func (v view) booking(j job) availability.Booking {
	return availability.Booking{Name: j.Name, CPUs: max(int(j.Slots), 1), GPUs: whole(v.gpus(j)), Time: j.Wants.limit()}
}

func (v view) gpus(j job) float64 {
	n, err := strconv.ParseFloat(j.Wants.get(v.gpu.name).Value, 64)
	if err != nil || !(n > 0 && n < 1e6) {
		return 0
	}
	if v.gpu.booked == "YES" {
		n *= float64(max(j.Slots, 1))
	}
	return n
}

// whole rounds a sum of shares up, forgiving their own rounding.
func whole(n float64) int { return int(math.Ceil(n - 1e-3)) }

// limit returns the lesser of the hard and the soft time limit, or 0 for none.
func (all amounts) limit() time.Duration {
	var limits []time.Duration
	for _, name := range []string{"h_rt", "s_rt"} {
		text := all.get(name).Value
		if strings.Count(text, ":") == 3 { // Some releases print days first.
			text = strings.Replace(text, ":", "-", 1)
		}
		if d := command.Duration(text); d > 0 {
			limits = append(limits, d)
		}
	}
	if len(limits) == 0 {
		return 0
	}
	return slices.Min(limits)
}

// takes reports whether a waiting job may run in a queue.
func (j job) takes(queue string) bool {
	return len(j.Queues) == 0 || slices.ContainsFunc(j.Queues, func(asked string) bool {
		pattern, _, _ := strings.Cut(asked, "@")
		matches, _ := path.Match(pattern, queue)
		return matches
	})
}
