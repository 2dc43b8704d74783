// Package classad holds tests of market/classad against HTCondor: its published test files, and its classad_eval.
package classad
