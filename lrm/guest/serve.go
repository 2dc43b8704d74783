package guest

import (
	"errors"
	"io"
	"net"
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/souk/souk/store/blob"
)

const (
	// maxProven is above the files that one piece of an honest agent's news names, and maxName above their names.
	maxProven, maxName = 1 << 16, 64
	// reserve is what a result file must leave free on the node's disk, and stride how often that is looked at.
	reserve, stride = 256 << 20, 4 << 20
)

// serve is the node's side of an errand. A deputy that gets no answer gives up its session.
func (a *account) serve(e errand, stream net.Conn) {
	if e.Tag == "" {
		a.give(e.File.Sum, stream)
		return
	}
	known, v := a.consider(e)
	if errors.Join(send(stream, v), send(stream, !known)) == nil && v.No == "" && !known {
		_ = send(stream, a.store(e, stream))
	}
}

// give sends an input. To the deputy, one that it may not have is the same as one that does not exist.
func (a *account) give(sum blob.Sum, stream net.Conn) {
	f, needed := a.fleet, false
	f.mu.Lock()
	for _, al := range a.allocations {
		needed = needed || al.needs(sum)
	}
	f.mu.Unlock()
	var size int64
	if needed {
		if content, err := f.config.Blobs.Open(blob.Ref{Sum: sum}); err == nil {
			defer content.Close()
			size, _ = content.Seek(0, io.SeekEnd)
			_, _ = content.Seek(0, io.SeekStart)
			if send(stream, size) == nil {
				_, _ = io.Copy(stream, content)
			}
			return
		}
	}
	_ = send(stream, size)
}

// consider judges the offer of a result file. That the store has its sum counts for nothing: knowing a sum must not be
// enough to get a file sent to a buyer.
func (a *account) consider(e errand) (known bool, v verdict) {
	f := a.fleet
	f.mu.Lock()
	al := a.allocations[e.Tag]
	wanted := al != nil && !al.ended && len(al.proven) < maxProven
	known, patient := wanted && al.proves(e.Name, e.File), wanted && al.stopped.IsZero()
	f.mu.Unlock()
	switch {
	case !wanted || len(e.Name) > maxName || e.File.Sum == "" || e.File.Check() != nil:
		return false, verdict{No: "the node expects no such file"}
	case known && f.config.Blobs.Has(e.File.Sum):
		return true, verdict{}
	case e.File.Size > f.config.MaxFile:
		return false, verdict{No: "this site takes at most " + humanize.IBytes(uint64(f.config.MaxFile))}
	}
	if err := f.config.roomFor(e.File.Size); err != nil {
		return false, verdict{No: "the node's disk is full", Later: patient}
	}
	return false, verdict{}
}

func (a *account) store(e errand, content io.Reader) verdict {
	f := a.fleet
	r := &rationed{config: &f.config, content: io.LimitedReader{R: content, N: e.File.Size}}
	err := f.config.Blobs.Receive(e.File.Sum, r)
	// The deputy reads the verdict only once it has sent everything.
	short := r.content.N > 0
	_, _ = io.Copy(io.Discard, &r.content)
	if errors.Is(err, blob.ErrMismatch) || err == nil && short {
		return verdict{No: blob.ErrMismatch.Error()}
	} else if err != nil {
		return verdict{No: "the node cannot store it", Later: true}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if al := a.allocations[e.Tag]; al != nil {
		if al.proven == nil {
			al.proven = map[string]blob.Ref{}
		}
		al.proven[e.Name] = e.File
	}
	return verdict{}
}

func (c *Config) roomFor(size int64) error {
	var disk syscall.Statfs_t
	if syscall.Statfs(c.Home+"/files", &disk) == nil && disk.Bavail*uint64(disk.Bsize) < uint64(size)+reserve {
		return syscall.ENOSPC
	}
	if c.Room != nil {
		return c.Room()
	}
	return nil
}

// rationed is content that fails when the rest of it no longer fits, because other files arrive at the same time.
type rationed struct {
	config    *Config
	content   io.LimitedReader
	unchecked int
}

func (r *rationed) Read(p []byte) (int, error) {
	if r.unchecked > stride {
		if err := r.config.roomFor(r.content.N); err != nil {
			return 0, err
		}
		r.unchecked = 0
	}
	n, err := r.content.Read(p)
	r.unchecked += n
	return n, err
}
