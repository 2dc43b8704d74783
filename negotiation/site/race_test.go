//go:build race

package site_test

// A world runs on one goroutine, so the race detector only makes it ten times slower.
func init() { *seeds = 60 }
