package doctor

import "golang.org/x/sys/unix"

// diskKinds is by the magic number of statfs. Those of ext2 and ext3 are the same as that of ext4.
var diskKinds = map[uint32]string{
	unix.EXT4_SUPER_MAGIC: "ext4", unix.XFS_SUPER_MAGIC: "xfs", unix.BTRFS_SUPER_MAGIC: "btrfs", 0x2fc12fc1: "zfs",
	unix.OVERLAYFS_SUPER_MAGIC: "overlay", unix.TMPFS_MAGIC: "tmpfs", unix.RAMFS_MAGIC: "ramfs", unix.FUSE_SUPER_MAGIC: "fuse",
	unix.NFS_SUPER_MAGIC: "nfs", unix.CEPH_SUPER_MAGIC: "ceph", 0x0bd00bd0: "lustre", 0x47504653: "gpfs", 0x19830326: "beegfs",
}

func describeDisk(disk *unix.Statfs_t) (kind string, noExec bool) {
	return diskKinds[uint32(disk.Type)], disk.Flags&unix.ST_NOEXEC != 0
}

// readLimit reads a limit of a process, or of this one if pid is 0.
func readLimit(pid, resource int) (limit unix.Rlimit, err error) {
	err = unix.Prlimit(pid, resource, nil, &limit)
	return limit, err
}
