package command

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/availability"
)

// Job arrays are written out as one booking a task, within these bounds. Past them an array counts as one job.
const (
	maxArray   = 10_000
	maxWaiting = 200_000
)

// Census gathers a snapshot: partitions and their hosts first, then jobs. The zero value is ready.
type Census struct {
	partitions []availability.Partition
	byName     map[string]int
	byHost     map[string][]int
	waiting    int
}

// Partition adds a partition without hosts or jobs, unless it is known.
func (c *Census) Partition(p availability.Partition) {
	if c.byName == nil {
		c.byName, c.byHost = map[string]int{}, map[string][]int{}
	}
	if _, known := c.byName[p.Name]; !known {
		p.Name = Words(p.Name)
		c.byName[p.Name] = len(c.partitions)
		c.partitions = append(c.partitions, p)
	}
}

// Host adds a host to a known partition, unless it is there.
func (c *Census) Host(partition string, h availability.Host) {
	i, known := c.byName[partition]
	if !known || slices.Contains(c.byHost[h.Name], i) {
		return
	}
	// The copies let go of the command's output.
	h.Name, h.GPUType = strings.Clone(h.Name), strings.Clone(Words(h.GPUType))
	h.FreeCPUs, h.FreeGPUs = max(min(h.FreeCPUs, h.CPUs), 0), max(min(h.FreeGPUs, h.GPUs), 0)
	if h.Down {
		h.FreeCPUs, h.FreeGPUs = 0, 0
	}
	c.byHost[h.Name] = append(c.byHost[h.Name], i)
	c.partitions[i].Hosts = append(c.partitions[i].Hosts, h)
}

// Running adds a job that is spread evenly over hosts, which may repeat. Every partition gets the share that lies on
// its hosts, whichever one the job was submitted to, because that is what comes free there when the job ends.
func (c *Census) Running(b availability.Booking, hosts []string) {
	shares := map[int]int{}
	for _, h := range hosts {
		for _, i := range c.byHost[h] {
			shares[i]++
		}
	}
	b.Name = Words(b.Name)
	for i, n := range shares {
		share := b
		share.CPUs, share.GPUs = Ceil(b.CPUs*n, len(hosts)), Ceil(b.GPUs*n, len(hosts))
		c.partitions[i].Running = append(c.partitions[i].Running, share)
	}
}

// Waiting adds the tasks of a job to the end of a partition's queue, if the partition is known.
func (c *Census) Waiting(partition string, b availability.Booking, tasks int) {
	i, known := c.byName[partition]
	if !known {
		return
	}
	b.Name = Words(b.Name)
	for range max(min(tasks, maxArray, maxWaiting-c.waiting), 1) {
		c.partitions[i].Waiting = append(c.partitions[i].Waiting, b)
		c.waiting++
	}
}

// Snapshot returns what has been gathered.
func (c *Census) Snapshot() availability.Snapshot {
	return availability.Snapshot{Partitions: c.partitions}
}

// Number reads the digits that text starts with. It gives 0 if there are none, and is small enough to multiply.
func Number(text string) int {
	text = strings.TrimSpace(text)
	n, _ := strconv.ParseInt(text[:len(text)-len(strings.TrimLeft(text, "0123456789"))], 10, 32)
	return int(n)
}

var sizeForm = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)?)([kmgtp]?)b?$`)

// Megabytes reads a size such as "97586176kb" or "23.5G". Anything else gives 0.
func Megabytes(text string) int {
	m := sizeForm.FindStringSubmatch(text)
	if m == nil {
		return 0
	}
	n, _ := strconv.ParseFloat(m[1], 64)
	power := strings.Index(" kmgtp", strings.ToLower(m[2]))
	return int(min(math.Ldexp(n, 10*(power-2)), math.MaxInt32))
}

// Tasks counts the indexes of an array such as "1,5-99:2".
func Tasks(indexes string) int {
	n := 0
	for part := range strings.SplitSeq(indexes, ",") {
		span, step, _ := strings.Cut(part, ":")
		from, to, _ := strings.Cut(span, "-")
		n += max(Number(to)-Number(from), 0)/max(Number(step), 1) + 1
	}
	return n
}

// Duration reads "[[[days-]hours:]minutes:]seconds". Words such as UNLIMITED give 0, as does anything over ten years.
func Duration(text string) time.Duration {
	const limit = 10 * 365 * 86400
	days, clock, found := strings.Cut(text, "-")
	if !found {
		days, clock = "", text
	}
	seconds := 0
	for part := range strings.SplitSeq(clock, ":") {
		seconds = min(seconds*60+Number(part), limit)
	}
	if seconds += Number(days) * 86400; seconds >= limit {
		return 0
	}
	return time.Duration(seconds) * time.Second
}

// Left returns what remains of a limit. A job that has overrun has a second left, because zero means unknown.
func Left(limit, used time.Duration) time.Duration {
	if limit <= 0 {
		return 0
	}
	return max(limit-max(used, 0), time.Second)
}
