package blob

import (
	"os"

	"golang.org/x/sys/unix"
)

// cachedPart is how much of a download stays in memory. The rest reuses a few pages, which is cheaper than to take ever
// new ones, and does not push other people's files out.
const cachedPart = 64 << 20

// startWriting is a hint, which neither waits for the disk nor makes anything durable.
func startWriting(f *os.File, offset, size int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, size, unix.SYNC_FILE_RANGE_WRITE)
	if offset > cachedPart {
		_ = unix.Fadvise(int(f.Fd()), cachedPart, offset-cachedPart, unix.FADV_DONTNEED)
	}
}
