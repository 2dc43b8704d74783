package buyer

import "time"

// Census counts the jobs so far, and by state those that have not ended and their tasks.
type Census struct {
	Submitted   uint64
	Jobs, Tasks map[State]int
}

// Census reads no record, so its cost does not grow with the jobs that have ended.
func (b *Buyer) Census(now time.Time) Census {
	c := Census{Submitted: b.submitted, Jobs: map[State]int{Pending: 0, Running: 0, Suspended: 0, Cancelling: 0}, Tasks: map[State]int{}}
	for _, j := range b.jobs {
		if !j.Ended.IsZero() {
			continue
		}
		v := j.View(now, nil)
		c.Jobs[v.State()]++
		for state, n := range v.Counts() {
			c.Tasks[state] += n
		}
	}
	return c
}
