package work

import (
	"errors"
	"time"

	"github.com/souk/souk/market/job"
)

// Check refuses a result that no honest agent makes.
func (r *Result) Check() error {
	const century = 100 * 365 * 24 * time.Hour
	if r.Task < 0 || r.Task >= job.MaxTasks || r.Outcome > Saved || r.Exit < 0 || r.Exit > 255 ||
		len(r.Note) > MaxNote || r.Unbilled < 0 || r.Took < r.Unbilled || r.Took > century || r.Started.Year() < 1 || r.Started.Year() > 9000 ||
		r.Secured < 0 || r.Secured > r.Took || r.SaveCost < 0 || r.SaveCost > job.MaxTime ||
		(r.Outcome == Saved) != (r.Checkpoint.Sum != "") || len(r.Checkpoint.Data) > 0 {
		return errors.New("a task's result is malformed")
	}
	return errors.Join(r.Stdout.Check(), r.Stderr.Check(), r.Made.Check(), r.Kept.Check(), r.Checkpoint.Check())
}
