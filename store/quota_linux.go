package store

import (
	"math"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// quotaLeft returns the bytes left in the account's quota on a local file system. A project's quota shows in statfs.
func quotaLeft(dir string) int64 {
	const getUserQuota, blockSize = 0x800007 << 8, 1024 // QCMD(Q_GETQUOTA, USRQUOTA) and QIF_DQBLKSIZE
	var quota struct {                                  // struct if_dqblk
		hardBlocks, softBlocks, usedBytes uint64
		_                                 [6]uint64
	}
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return math.MaxInt64
	}
	defer unix.Close(fd)
	_, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD, uintptr(fd), getUserQuota, uintptr(os.Geteuid()), uintptr(unsafe.Pointer(&quota)), 0, 0)
	limit := quota.softBlocks // It becomes the hard one after a while.
	if limit == 0 {
		limit = quota.hardBlocks
	}
	if errno != 0 || limit == 0 {
		return math.MaxInt64
	}
	return max(0, int64(limit*blockSize)-int64(quota.usedBytes))
}

// hidesQuota reports whether fs is a network file system, whose quotas only its own tools can read.
func hidesQuota(fs *syscall.Statfs_t) bool {
	const lustre, gpfs, beegfs = 0x0bd00bd0, 0x47504653, 0x19830326
	switch fs.Type {
	case unix.NFS_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, lustre, gpfs, beegfs:
		return true
	}
	return false
}
