package proc

import (
	"slices"
	"syscall"
)

// freezeRounds bounds the chase after processes that cannot be stopped, such as those of root.
const freezeRounds = 16

// Freeze stops every process of the trees until Thaw or End. A tree that is being ended goes on ending.
func (r *Reaper) Freeze(trees ...*Tree) {
	// A process outside the command's group can fork between the listing and its signal.
	var last []int
	for round := 0; round < freezeRounds && len(trees) > 0; round++ {
		seen := r.signal(each(trees, syscall.SIGSTOP))
		if slices.Equal(seen, last) {
			return
		}
		last = seen
	}
}

// Thaw lets every process of the trees go on.
func (r *Reaper) Thaw(trees ...*Tree) {
	if len(trees) > 0 {
		r.signal(each(trees, syscall.SIGCONT))
	}
}

func each(trees []*Tree, sig syscall.Signal) map[*Tree]syscall.Signal {
	due := make(map[*Tree]syscall.Signal, len(trees))
	for _, t := range trees {
		due[t] = sig
	}
	return due
}
