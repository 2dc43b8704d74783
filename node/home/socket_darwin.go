package home

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func peerUID(fd int) (int, error) {
	cred, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(cred.Uid), nil
}

// socketIn has no shorter name to offer on macOS.
func socketIn(dir *os.File) string { return filepath.Join(dir.Name(), socketName) }
