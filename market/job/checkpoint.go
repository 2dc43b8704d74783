package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/market/span"
	"github.com/souk/souk/store/blob"
)

// MaxSaves bounds the checkpoints that one award carries.
const MaxSaves = 5000

// perSave is what the encoding adds, at most, for each.
const perSave = 128

// Saves is what a buyer tells a seller about the tasks of a step that has Checkpoint.
type Saves struct {
	// MeanLife is how long such a task runs at that site between two losses, as far as the buyer has seen.
	MeanLife time.Duration `msgpack:"mean_life,omitempty"`
	// Cost is how long the step's last save took, or zero if there has been none.
	Cost time.Duration `msgpack:"cost,omitempty"`
	// Last is in order of task.
	Last []Save `msgpack:"last,omitempty"`
}

// Save is the checkpoint from which a task goes on. It always travels as a file.
type Save struct {
	Task    int      `msgpack:"task"`
	Archive blob.Ref `msgpack:"archive"`
}

// Of returns the part that concerns some tasks.
func (s *Saves) Of(tasks span.Set) *Saves {
	if s == nil {
		return nil
	}
	part := &Saves{MeanLife: s.MeanLife, Cost: s.Cost}
	for _, r := range tasks {
		part.Last = append(part.Last, s.Last[s.at(r.From):s.at(r.To)]...)
	}
	return part
}

func (s *Saves) at(task int) int {
	i, _ := slices.BinarySearchFunc(s.Last, task, func(save Save, task int) int { return cmp.Compare(save.Task, task) })
	return i
}

// Archives lists the checkpoints.
func (s *Saves) Archives() (refs []blob.Ref) {
	if s != nil {
		for _, save := range s.Last {
			refs = append(refs, save.Archive)
		}
	}
	return refs
}

func (s *Saves) weight() int {
	if s == nil {
		return 0
	}
	return perSave * (1 + len(s.Last))
}

func (s *Saves) sound(tasks int) bool {
	for i, save := range s.Last {
		if save.Archive.Sum == "" || save.Archive.Check() != nil || save.Task < 0 || save.Task >= tasks || i > 0 && save.Task <= s.Last[i-1].Task {
			return false
		}
	}
	return len(s.Last) <= MaxSaves && min(s.MeanLife, s.Cost) >= 0 && s.Cost <= MaxTime
}

func (s *Step) checkCheckpoint() error {
	if s.Saves != nil && !s.Saves.sound(s.Tasks()) {
		return errors.New("the list of the step's checkpoints is malformed")
	}
	if s.CheckpointEvery == nil {
		return nil
	}
	if every := *s.CheckpointEvery; every > 0 && every < 1 {
		return fmt.Errorf("--checkpoint-every: %v is too often; the least is 1s, and 0 means never", every.Duration())
	}
	return about("--checkpoint-every", s.CheckpointEvery.check())
}

func setCheckpointEvery(r *request, u use) error {
	d, err := ParseTime(u.value)
	r.step.Checkpoint, r.step.CheckpointEvery = true, new(InSeconds(d))
	return err
}
