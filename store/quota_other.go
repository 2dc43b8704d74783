//go:build !linux

package store

import (
	"math"
	"syscall"
)

// Quotas are watched on Linux only.

func quotaLeft(string) int64 { return math.MaxInt64 }

func hidesQuota(*syscall.Statfs_t) bool { return false }
