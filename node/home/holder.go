package home

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Clocks differ between hosts, so a heartbeat counts by whether it changes while it is watched, not by what it says.
var (
	beatEvery = 2 * time.Second
	deadAfter = 10 * time.Second
)

const lookEvery = 10 * time.Millisecond

// A holder is a node that has claimed a home. One with no Host has released it.
type holder struct {
	Host string `json:"host"`
	Boot string `json:"boot"`
	PID  int    `json:"pid"`

	number int
	beat   time.Time
}

func self() holder {
	host, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Without it, the host's name has to do.
	return holder{Host: host, Boot: strings.TrimSpace(string(boot)), PID: os.Getpid()}
}

func (h holder) String() string { return fmt.Sprintf("on %s, as process %d", h.Host, h.PID) }

func (h holder) released() bool { return h.Host == "" }

// elsewhere reports whether h may be alive beyond the reach of this host's locks and sockets. The same name with
// another boot is this host before a restart, unless the heartbeat is recent: then it could be a namesake.
func (h holder) elsewhere() bool {
	me := self()
	return !h.released() && (h.Host != me.Host || h.Boot != me.Boot && time.Since(h.beat) < time.Minute)
}

func claimsDir(dir string) string { return filepath.Join(dir, "claims") }

func claimPath(dir string, number int) string {
	return filepath.Join(claimsDir(dir), strconv.Itoa(number))
}

// lastClaim returns the number of the latest claim, or 0.
func lastClaim(dir string) (last int, err error) {
	entries, err := os.ReadDir(claimsDir(dir))
	if gone(err) {
		return 0, nil
	}
	for _, e := range entries {
		if n, err := strconv.Atoi(e.Name()); err == nil {
			last = max(last, n)
		}
	}
	return last, err
}

// gone reports whether err says that a file does not exist. NFS has its own word for one that another host removed.
func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE) }

// current returns the latest holder of a home.
func current(dir string) (h holder, err error) {
	if h.number, err = lastClaim(dir); err != nil || h.number == 0 {
		return h, err
	}
	f, err := os.Open(claimPath(dir, h.number))
	if gone(err) {
		return h, nil // A later claim has just replaced it, and took the next number.
	} else if err != nil {
		return h, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return h, err
	}
	h.beat = info.ModTime()
	if err := json.NewDecoder(f).Decode(&h); err != nil && !errors.Is(err, io.EOF) {
		return h, fmt.Errorf("cannot read %s: %w; if no node runs in this home, remove that file", f.Name(), err)
	}
	return h, nil
}

// Elsewhere reports whether a node on another host holds the home, or did until it died.
func Elsewhere(dir string) bool {
	h, err := current(dir)
	return err == nil && h.elsewhere()
}

// A pulse follows a time that someone else keeps changing.
type pulse struct{ last, seen time.Time }

// silence notes the latest reading, and returns for how long the readings have been the same.
func (p *pulse) silence(reading time.Time) time.Duration {
	if p.seen.IsZero() || !reading.Equal(p.last) {
		p.last, p.seen = reading, time.Now()
	}
	return time.Since(p.seen)
}

// watch looks at a home's holder until done accepts it, or it has had no heartbeat for deadAfter.
func watch(ctx context.Context, dir string, done func(holder) bool) (h holder, silent bool, err error) {
	var (
		beat pulse
		wait backoff
	)
	for {
		if h, err = current(dir); err != nil || done(h) {
			return h, false, err
		}
		if beat.silence(h.beat) > deadAfter {
			return h, true, nil
		}
		if err := wait.sleep(ctx); err != nil {
			return h, false, err
		}
	}
}

// AwaitRelease returns once the process pid no longer holds the home, on whichever host it runs.
func AwaitRelease(ctx context.Context, dir string, pid int) error {
	_, _, err := watch(ctx, dir, func(h holder) bool { return h.PID != pid })
	return err
}

// A backoff paces polling: quick just after something has happened, and rare when nothing does.
type backoff struct{ idle time.Duration }

func (b *backoff) next() time.Duration {
	pause := min(max(b.idle/8, time.Millisecond), 500*time.Millisecond)
	b.idle += pause
	return pause
}

func (b *backoff) sleep(ctx context.Context) error { return sleep(ctx, b.next()) }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

func touch(path string) error {
	now := time.Now()
	return os.Chtimes(path, now, now)
}
