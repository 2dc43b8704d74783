//go:build !linux

package proc

import (
	"errors"
	"syscall"
)

// Self is the program of this process on Linux.
const Self = ""

const anyChild = 0

// Adopt fails, and so there is no Reaper to call the functions below.
func Adopt() error { return errors.New("tasks can only be run on Linux") }

func setMark(mark) error               { return errors.ErrUnsupported }
func leaderAttr() *syscall.SysProcAttr { return nil }
func awaitExit(int)                    {}
func isChild(int) bool                 { return false }

func askMark(int) (mark, bool) { return 0, false }
