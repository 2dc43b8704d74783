package queue

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

// Class is how a step runs at this site.
type Class struct {
	// Shape is the allocation for one task, without its time.
	work.Shape
	// Key is equal for classes that the LRM treats alike.
	Key       string
	Partition string
	// Need is what a task holds of a pilot.
	Need job.Resources
	// Limit is when a task is killed, Room the time that a pilot must have left to start one, and MaxTime the longest
	// allocation. Each may be zero for none.
	Limit, Room, MaxTime time.Duration
	// Slots is the most tasks that could ever run at once, and HostSlots the most in one pilot.
	Slots, HostSlots int
	// Billed is the thousandths of a core that a task is charged for: its cores, or its share of a host's memory.
	Billed int64
	// Ignores names options that have no effect here.
	Ignores string
	// Terms is nil unless the tasks are a partner's.
	Terms *access.Terms
	// Queue is its named queue, if the site has any.
	Queue      string
	BestEffort bool
	level      int
}

// admitStep is Admit within one queue.
func (q *Queue) admitStep(step *job.Step, attempt int, t Tenant) (*Class, *negotiation.Refusal) {
	if q.rules.LRM == None {
		return nil, negotiation.Never("it only submits jobs")
	}
	if t.Terms != nil && t.RunAs == "" {
		return nil, negotiation.Never("the agreement with it names no account to run the job as")
	}
	if refusal := q.lacks(step); refusal != nil {
		return nil, refusal
	}
	if len(q.partitions) == 0 {
		return nil, negotiation.NotNow("%s", q.outage())
	}
	choice, refusal := q.choices(step, t)
	var reasons []string
	for _, p := range choice {
		c, reason := q.admitTo(p, step, attempt, t)
		switch {
		case c == nil:
			reasons = append(reasons, reason)
		case p.Closed:
			refusal = negotiation.NotNow("partition %s starts no jobs at present", p.Name)
		default:
			return c, nil
		}
	}
	if refusal != nil {
		return nil, refusal
	}
	for _, p := range q.partitions {
		if c, _ := q.admitTo(p, step, attempt, t); c != nil && q.allowed(p.Name) && t.partition() == "" {
			reasons = append(reasons, fmt.Sprintf("it would fit with -p %s=%s", q.rules.Site, p.Name))
			break
		}
	}
	return nil, negotiation.Never("%s", strings.Join(reasons, "; "))
}

// lacks refuses what this kind of site cannot do at any size.
func (q *Queue) lacks(step *job.Step) *negotiation.Refusal {
	b := step.Batch
	if name := step.LacksData(q.rules.Site); name != "" {
		return negotiation.Never("it does not have the data set %s", name)
	}
	switch {
	case b.Srun && q.rules.LRM != slurm:
		return negotiation.Never("the job calls srun, and this site has no Slurm")
	case len(b.Sbatch) > 0 && q.rules.LRM != slurm:
		return negotiation.Never("only Slurm can honour %s", strings.Join(b.Sbatch, " "))
	case q.local() && b.Nodes > 1:
		return negotiation.Never("a task needs %d nodes, and this site is one machine", b.Nodes)
	case q.local() && b.Constraint.At(q.rules.Site) != "":
		return negotiation.Never("it has no batch system to meet the constraint %q", b.Constraint.At(q.rules.Site))
	case q.rules.CPUs > 0 && step.Need.CPUs > q.rules.CPUs:
		return negotiation.Never("a task needs %d cores, and the site offers %d", step.Need.CPUs, q.rules.CPUs)
	}
	return nil
}

func (q *Queue) allowed(name string) bool {
	return len(q.rules.Partitions) == 0 || slices.Contains(q.rules.Partitions, name)
}

// choices returns the partitions to try, in order.
func (q *Queue) choices(step *job.Step, t Tenant) ([]*partition, *negotiation.Refusal) {
	names := q.rules.Partitions
	if asked := cmp.Or(t.partition(), step.Batch.Partition.At(q.rules.Site)); asked != "" {
		names = strings.Split(asked, ",")
	}
	if q.local() || len(names) == 0 {
		if i := slices.IndexFunc(q.partitions, func(p *partition) bool { return p.Default }); i >= 0 {
			return q.partitions[i : i+1], nil
		}
		return q.partitions, nil
	}
	var choice []*partition
	for _, name := range names {
		if p := q.partition(name); p != nil && (q.allowed(name) || name == t.partition()) {
			choice = append(choice, p)
		}
	}
	if len(choice) > 0 {
		return choice, nil
	}
	var offered []string
	for _, p := range q.partitions {
		if q.allowed(p.Name) {
			offered = append(offered, p.Name)
		}
	}
	return nil, negotiation.Never("it offers no partition %s, only: %s", strings.Join(names, " or "),
		cmp.Or(strings.Join(offered, ", "), "none; see partitions in its souk.yaml"))
}

func (q *Queue) admitTo(p *partition, step *job.Step, attempt int, t Tenant) (*Class, string) {
	b, site := step.Batch, q.rules.Site
	c := &Class{Partition: p.Name, Need: step.Need, Terms: t.Terms}
	c.Queue, c.level, c.BestEffort = t.queue.Name, t.queue.level, b.BestEffort || t.queue.BestEffort
	if c.RunAs = t.RunAs; t.RunAs != "" {
		c.Origin = t.Origin
	}
	c.Need.MemMB = cmp.Or(c.Need.MemMB, cmp.Or(t.queue.DefaultMemMB, q.rules.DefaultMemMB)*c.Need.CPUs)
	c.GPUType = b.GPUType
	where := "the machine"
	if q.local() {
		if b.Exclusive {
			c.Need.CPUs = max(c.Need.CPUs, p.size.CPUs)
		}
		if b.Partition.At(site)+b.Account.At(site)+b.QOS.At(site) != "" {
			c.Ignores = "it has no batch system, so a partition, account or QOS has no effect"
		}
	} else {
		where = "the largest host in partition " + p.Name
		c.Place = work.Place{
			Account:    cmp.Or(b.Account.At(site), q.rules.Account),
			QOS:        cmp.Or(b.QOS.At(site), q.rules.QOS),
			Constraint: b.Constraint.At(site),
		}
		if t.Terms != nil {
			if b.Account.At(site)+b.QOS.At(site) != "" {
				c.Ignores = "the agreement sets the account and the QOS"
			}
			c.Place.Account, c.Place.QOS = cmp.Or(t.Terms.Account, q.rules.Account), q.rules.QOS
		}
		// A site may insist on a partition, and an account's default need not be the cluster's.
		if !p.Default || len(q.rules.Partitions) > 0 || b.Partition.At(site)+t.partition() != "" {
			c.Place.Partition = p.Name
		}
		if b.Own {
			c.Own, c.NTasks, c.Nodes, c.Exclusive, c.Sbatch = true, b.NTasks, b.Nodes, b.Exclusive, b.Sbatch
		}
	}
	c.Size = c.Need
	if reason := cmp.Or(q.fit(c, p, step.Need, where), q.time(c, p, t.queue, step, attempt)); reason != "" {
		return nil, reason
	}
	if reason := c.withinTerms(); reason != "" {
		return nil, reason
	}
	c.Key = c.key()
	return c, ""
}

func (c *Class) key() string {
	key := make([]byte, 0, 128)
	for _, n := range []int{c.Size.CPUs, c.Size.MemMB, c.Size.GPUs, c.NTasks, c.Nodes, int(c.Room / time.Millisecond)} {
		key = append(strconv.AppendInt(key, int64(n), 10), 0)
	}
	key = strconv.AppendBool(strconv.AppendBool(key, c.Own), c.Exclusive)
	for _, text := range append([]string{c.Partition, c.GPUType, c.Place.Partition, c.Place.Account, c.Place.QOS, c.Place.Constraint, c.RunAs, c.Origin}, c.Sbatch...) {
		key = append(append(key, 0), text...)
	}
	return string(key)
}

// fit counts the class's slots, or says why there are none.
func (q *Queue) fit(c *Class, p *partition, asked job.Resources, where string) string {
	// A task on several hosts is placed as equal parts.
	parts := max(cmp.Or(c.Nodes, c.NTasks), 1)
	part := job.Resources{CPUs: ceil(c.Need.CPUs, parts), MemMB: ceil(c.Need.MemMB, parts), GPUs: c.Need.GPUs / parts}
	var most job.Resources
	places, hosts := 0, 0
	for _, k := range p.kinds {
		size := k.usable(c.GPUType)
		most = job.Resources{CPUs: max(most.CPUs, size.CPUs), MemMB: max(most.MemMB, size.MemMB), GPUs: max(most.GPUs, size.GPUs)}
		n := size.Holds(part)
		if n == 0 {
			continue
		}
		billed := 1000 * int64(c.Need.CPUs)
		if k.size.MemMB > 0 {
			billed = max(billed, 1000*int64(asked.MemMB)*int64(k.size.CPUs)/int64(k.size.MemMB))
		}
		if c.Exclusive {
			n, billed = 1, 1000*int64(max(size.CPUs*max(c.Nodes, 1), c.Need.CPUs))
		}
		c.Billed = min(cmp.Or(c.Billed, billed), billed)
		c.HostSlots = max(c.HostSlots, n)
		places += k.count * size.Holds(part)
		hosts += k.count
	}
	switch {
	case part.CPUs > most.CPUs:
		return fmt.Sprintf("a task needs %d cores on one host, and %s has %d", part.CPUs, where, most.CPUs)
	case part.MemMB > most.MemMB:
		return fmt.Sprintf("a task needs %d MB of memory on one host, and %s has %d MB", part.MemMB, where, most.MemMB)
	case part.GPUs > most.GPUs || c.Need.GPUs > p.size.GPUs:
		return fmt.Sprintf("a task needs %d %s, and %s has %d", c.Need.GPUs, strings.TrimSpace(c.GPUType+" GPUs"), where, most.GPUs)
	case hosts == 0:
		return fmt.Sprintf("no host in partition %s has the cores, memory and GPUs for a task together", p.Name)
	case hosts < c.Nodes:
		return fmt.Sprintf("a task needs %d nodes, and partition %s has %d that are large enough", c.Nodes, p.Name, hosts)
	case places < parts:
		return fmt.Sprintf("a task has %d processes, and partition %s has room for %d", parts, p.Name, places)
	}
	c.Slots = places / parts
	if c.Exclusive {
		c.Slots = max(min(c.Slots, hosts/max(c.Nodes, 1)), 1)
	}
	if q.rules.CPUs > 0 {
		c.Slots = min(c.Slots, max(q.rules.CPUs/c.Need.CPUs, 1))
	}
	if q.rules.PilotCPUs > 0 {
		c.HostSlots = min(c.HostSlots, max(q.rules.PilotCPUs/c.Need.CPUs, 1))
	}
	if c.Own {
		c.HostSlots = 1
	}
	if !q.local() && !c.Own && q.rules.MaxPilots > 0 {
		c.Slots = min(c.Slots, q.rules.MaxPilots*c.HostSlots)
	}
	return ""
}

// usable is a host's size for a task that wants a type of GPU. Memory that the LRM does not state is not a limit.
func (k kind) usable(gpuType string) job.Resources {
	size := k.size
	size.MemMB = cmp.Or(size.MemMB, math.MaxInt32)
	if gpuType != "" && !strings.EqualFold(gpuType, k.gpuType) {
		size.GPUs = 0
	}
	return size
}

// time sets the class's limits, or says why a task could never have the time that it asks for.
func (q *Queue) time(c *Class, p *partition, n *named, step *job.Step, attempt int) string {
	c.Limit = lesser(cmp.Or(step.Time.Duration(), n.DefaultTime, q.rules.DefaultTime), n.MaxTime)
	if c.Terms != nil {
		c.Limit = lesser(c.Limit, c.Terms.MaxTime.Duration())
	}
	if q.local() {
		return ""
	}
	c.MaxTime = lesser(p.MaxTime, q.rules.PilotTime)
	if asked := step.Time.Duration(); c.MaxTime > 0 && asked > c.MaxTime && !step.Checkpoint {
		return fmt.Sprintf("a task may take %s, and an allocation in partition %s lasts at most %s",
			job.FormatTime(asked), p.Name, job.FormatTime(c.MaxTime))
	}
	usual := lesser(p.DefaultTime, c.MaxTime)
	switch {
	case c.Limit > 0:
		c.Limit = lesser(c.Limit, c.MaxTime)
	case c.Own || !step.Repeatable():
		c.Limit = usual
	case attempt > 1:
		// An earlier attempt may have outlived its pilot.
		c.Limit = c.MaxTime
	default:
		// Nobody gave a limit, so the task may run while its pilot does. If each had to have the partition's longest
		// time ahead of it, no pilot could start a second.
		c.Room = lesser(usual, c.MaxTime/2)
		return ""
	}
	c.Room = c.Limit
	return ""
}

// lesser is the smaller of two limits, of which zero is none.
func lesser[T int | time.Duration](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }

func ceil(a, b int) int { return (a + b - 1) / b }
