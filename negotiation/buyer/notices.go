package buyer

import (
	"time"

	"github.com/souk/souk/market/job"
)

// Notices returns what the job's user wants to be told.
func (j *Job) Notices() job.Notices { return j.spec.Notices }

func (b *Buyer) milestone(now time.Time, j *Job) {
	if !j.Notices().Silent() {
		b.milestones = append(b.milestones, j.View(now, nil))
	}
}

// Milestones returns, once, the jobs with notices as they were when they began or ended. A node takes them with each batch,
// and stores its notices in that batch.
func (b *Buyer) Milestones() (passed []*View) {
	passed, b.milestones = b.milestones, nil
	return passed
}
