package queue

import (
	"cmp"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/availability/gantt"
)

// BookedMark follows the site's prefix in the names of bookings' allocations and reservations.
const BookedMark = "r"

// The names of resources on a chart. People read them after a number.
const (
	CoresOffered = "cores of those that it offers"
	Memory       = "MB of memory"
)

// CoresIn names a partition's cores on a chart.
func CoresIn(partition string) string { return "cores in partition " + partition }

// GPUsIn names a partition's GPUs on a chart.
func GPUsIn(partition string) string { return "GPUs in partition " + partition }

// Chart returns the site's capacity, and the bars of hosts that are down and of jobs that are neither its own nor skipped.
// The snapshot is so old.
func (q *Queue) Chart(age time.Duration, skip func(name string) bool) (capacity gantt.Amounts, bars []gantt.Bar) {
	capacity = gantt.Amounts{}
	if q.rules.CPUs > 0 && !q.local() {
		capacity[CoresOffered] = q.rules.CPUs
	}
	for _, p := range q.partitions {
		capacity[CoresIn(p.Name)], capacity[GPUsIn(p.Name)] = p.size.CPUs, p.size.GPUs
		if q.local() && p.size.MemMB > 0 {
			capacity[Memory] = p.size.MemMB
		}
		for _, h := range p.Hosts {
			if h.Down && !h.Reserved {
				bars = append(bars, p.bar(availability.Booking{CPUs: h.CPUs, GPUs: h.GPUs}))
			}
		}
		for _, b := range p.others {
			if bar := p.bar(b); !skip(b.Name) {
				bar.To = max(bar.To-age, time.Second)
				bars = append(bars, bar)
			}
		}
	}
	return capacity, bars
}

// Waiting returns what an allocation would queue behind in a partition, each as if it started now: the hosts that
// reservations have, which may be the site's own, and the first of other users' jobs.
func (q *Queue) Waiting(partition string, skip func(name string) bool) (bars []gantt.Bar) {
	const most = 200
	if p := q.partition(partition); p != nil {
		for _, h := range p.Hosts {
			if h.Reserved && len(bars) < most {
				bars = append(bars, p.bar(availability.Booking{CPUs: h.CPUs, GPUs: h.GPUs}))
			}
		}
		for _, b := range p.Waiting {
			if !q.ours(b.Name) && !skip(b.Name) && len(bars) < most {
				bars = append(bars, p.bar(b))
			}
		}
	}
	return bars
}

// bar takes what has no known end to last a day.
func (p *partition) bar(b availability.Booking) gantt.Bar {
	return gantt.Bar{To: cmp.Or(b.Time, 24*time.Hour), Holds: gantt.Amounts{CoresIn(p.Name): b.CPUs, GPUsIn(p.Name): b.GPUs}, Count: 1}
}

// Widest is the most cores that one pilot can have in a class's partition.
func (q *Queue) Widest(c *Class) int {
	widest := 1
	if p := q.partition(c.Partition); p != nil {
		for _, k := range p.kinds {
			widest = max(widest, k.size.CPUs)
		}
	}
	return widest
}

// Outranks reports whether a class goes before another, whatever their ages.
func (c *Class) Outranks(other *Class) bool { return c.rank() > other.rank() }
