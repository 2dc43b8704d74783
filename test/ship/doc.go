// Package ship tests what is installed and what other programs use: packages, the API, metrics, notices and the
// manual's commands. It only drives the real binary, so it is left out under the race detector.
package ship
