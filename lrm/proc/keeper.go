package proc

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

const keeperVariable = "SOUK_KEEPER"

// StartKeeper starts a process that kills the family once this one has died, however that comes about. It is this
// program again, with the same arguments, which must lead it to Keep. Call it before the first Start.
func (f Family) StartKeeper() error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer r.Close()
	defer w.Close()
	// The lifeline is a bare descriptor, so that nothing closes it while this process lives.
	syscall.ForkLock.RLock()
	lifeline, err := syscall.Dup(int(w.Fd()))
	syscall.CloseOnExec(lifeline)
	syscall.ForkLock.RUnlock()
	if err == nil {
		// Its own session keeps it out of a SIGKILL to the process group, which is how Grid Engine ends a job.
		_, err = syscall.ForkExec(Self, os.Args, &syscall.ProcAttr{
			Dir:   "/",
			Env:   append([]string{fmt.Sprint(keeperVariable, "=", f), "GOMAXPROCS=1"}, os.Environ()...),
			Files: []uintptr{r.Fd(), os.Stdout.Fd(), os.Stderr.Fd()},
			Sys:   &syscall.SysProcAttr{Setsid: true},
		})
	}
	if err != nil {
		return fmt.Errorf("cannot start the process that clears up after a crash: %w", err)
	}
	return nil
}

// Keep reports whether StartKeeper started this process, and if so first does a keeper's work.
func Keep() bool {
	family, err := strconv.ParseUint(os.Getenv(keeperVariable), 10, 32)
	if err != nil {
		return false
	}
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	_, _ = io.Copy(io.Discard, os.Stdin)
	// A process can fork and exit between the listing and the look at it, so one empty round proves little.
	for start, empty := time.Now(), 0; empty < 3 && time.Since(start) < hopeless; time.Sleep(pause(start)) {
		if empty++; !Family(family).Kill() {
			empty = 0
		}
	}
	return true
}
