// Package test tries the whole program as its users do: the real binary, real daemons on loopback and real tasks. The
// files in scripts/ read like a manual; the Go tests stage crashes, and real batch systems if SOUK_TEST_CLUSTERS=1.
package test
