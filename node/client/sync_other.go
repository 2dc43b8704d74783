//go:build !linux

package client

import (
	"os"
	"syscall"
)

func syncFileSystem(f *os.File) error {
	_ = syscall.Sync() // It cannot fail.
	return f.Sync()
}
