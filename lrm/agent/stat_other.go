//go:build !linux

package agent

import "syscall"

// Package proc runs tasks on Linux alone, so this is never called.
func changeTime(*syscall.Stat_t) int64 { return 0 }
