//go:build race

package site_test

// A world runs on one goroutine, so the race detector only makes it ten times slower. TestPromises runs many worlds at once,
// and so shows whether they share anything.
func init() { *seeds, only = 60, "TestPromises" }
