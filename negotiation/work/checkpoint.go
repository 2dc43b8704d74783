package work

import (
	"math"
	"time"

	"github.com/souk/souk/market/job"
)

// SavedExit is the code with which a task says that it has saved itself. It is the one that HTCondor's users know.
const SavedExit = 85

// The bounds of the time between checkpoints, unless the user gives it.
const (
	minInterval = 10 * time.Minute
	maxInterval = 12 * time.Hour
)

// Interval is how long a task of a step runs between two checkpoints, or zero if it takes none unasked. Cost is how long
// the last one took, or zero. Until that is known the first comes early.
//
// The rule is Young's: the square root of twice the time that a checkpoint wastes times the mean time between losses.
// Starting again is taken to waste as much as saving.
func Interval(step *job.Step, cost time.Duration) time.Duration {
	if step.CheckpointEvery != nil {
		return step.CheckpointEvery.Duration()
	}
	var best float64
	if step.Saves != nil {
		best = math.Sqrt(2 * float64(2*cost) * float64(step.Saves.MeanLife))
	}
	return max(time.Duration(min(best, float64(maxInterval))), minInterval)
}

// Notice is how long before its end a task that may run for so long is asked to save itself.
func Notice(limit, cost time.Duration) time.Duration {
	return min(max(min(limit/10, 5*time.Minute), 5*time.Second, 3*cost), limit/2)
}

// Grace is how long a task that is vacated has to save itself.
func Grace(cost time.Duration) time.Duration { return max(2*time.Minute, 3*cost) }
