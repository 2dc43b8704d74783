package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxLogSize = 16 << 20
	// oldLogs is how many are kept, as NAME.1, the newest, and up.
	oldLogs     = 3
	logInterval = 10 * time.Second
)

// openLog appends to a log, after setting a long one aside.
func openLog(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxLogSize {
		for n := oldLogs; n > 1; n-- {
			_ = os.Rename(fmt.Sprint(path, ".", n-1), fmt.Sprint(path, ".", n)) // A young log has none so old.
		}
		_ = os.Rename(path, path+".1")
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// keepLogShort rotates the log that is this process's standard output and error, until ctx ends. It moves the
// descriptors themselves, so that the trace of a crash is in the current file too.
func keepLogShort(ctx context.Context, path string) {
	for tick := time.Tick(logInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			rotateLog(path, os.Stderr, os.Stdout)
		}
	}
}

// rotateLog moves streams on to a fresh log if theirs is long. After a failure they stay where they are until the next try.
func rotateLog(path string, streams ...*os.File) {
	if info, err := streams[0].Stat(); err != nil || info.Size() <= maxLogSize {
		return
	}
	log, err := openLog(path)
	if err != nil {
		return
	}
	defer log.Close()
	for _, stream := range streams {
		_ = unix.Dup2(int(log.Fd()), int(stream.Fd()))
	}
}
