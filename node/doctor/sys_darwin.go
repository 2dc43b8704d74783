package doctor

import (
	"errors"

	"golang.org/x/sys/unix"
)

func describeDisk(disk *unix.Statfs_t) (kind string, noExec bool) {
	return unix.ByteSliceToString(disk.Fstypename[:]), disk.Flags&unix.MNT_NOEXEC != 0
}

func readLimit(pid, resource int) (limit unix.Rlimit, err error) {
	if pid != 0 {
		return limit, errors.ErrUnsupported
	}
	err = unix.Getrlimit(resource, &limit)
	return limit, err
}
