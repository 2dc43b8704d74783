// Package folder is the layout of an allocation's folder, the only thing that a node and its agent share.
//
//	setup     what the agent is to know; written by the node before it submits
//	submit    the program that the job runs; written by the node just before each submit
//	claim     created once: by the agent that will run here, or by the node to keep every agent out
//	pulse     the agent's age, rewritten while it lives
//	stop      created by the node to make the agent end its tasks and leave
//	orders/   a journal from the node; each frame is a work.Order
//	events/   a journal from the agent; each frame is a list of work.Event
//	inputs/   the files that leases name, by sum
//	results/  the files that results name
//	live/     the output so far of tasks that have been reported as running
//	slots/    the agent's own: the folders in which tasks run
package folder

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
)

// Dir is the absolute path of an allocation's folder.
type Dir string

// Of returns the folder of an allocation under a site's work folder.
func Of(workDir string, tag work.Tag) Dir { return Dir(filepath.Join(workDir, string(tag))) }

// Path returns the path of something in d.
func (d Dir) Path(name string) string { return string(d) + "/" + name }

// Orders is the folder of the node's journal.
func (d Dir) Orders() string { return d.Path("orders") }

// Events is the folder of the agent's journal.
func (d Dir) Events() string { return d.Path("events") }

// Slot is the agent's nth folder for running tasks.
func (d Dir) Slot(n int) string { return d.Path("slots/" + strconv.Itoa(n)) }

// Input is where a file that a lease names lies.
func (d Dir) Input(sum blob.Sum) string { return d.Path("inputs/" + string(sum)) }

// Part is one of the things that a task gives.
type Part string

// The parts.
const (
	Stdout Part = "stdout"
	Stderr Part = "stderr"
	Made   Part = "made"
	Kept   Part = "kept"
)

// Checkpoint is the part that a Saved result has. An attempt may give many, and each has a name of its own.
func Checkpoint(r *work.Result) Part {
	return Part("checkpoint-" + strconv.FormatInt(int64(r.Took), 10))
}

// Files gives the parts of a result that lie in the folder.
func Files(r *work.Result) iter.Seq2[Part, *blob.Ref] {
	return func(yield func(Part, *blob.Ref) bool) {
		parts := [...]Part{Stdout, Stderr, Made, Kept}
		for i, ref := range [...]*blob.Ref{&r.Stdout, &r.Stderr, &r.Made, &r.Kept} {
			if ref.Sum != "" && !yield(parts[i], ref) {
				return
			}
		}
		if r.Checkpoint.Sum != "" {
			yield(Checkpoint(r), &r.Checkpoint)
		}
	}
}

// Result is where a part lies if it is too large to travel inside its result.
func (d Dir) Result(lease work.LeaseID, task int, p Part) string {
	return d.Path(fmt.Sprintf("results/%d-%d.%s", lease, task, p))
}

// Live is where the output of a running task lies. No other task ever writes to that file.
func (d Dir) Live(lease work.LeaseID, task int, p Part) string {
	return d.Path(fmt.Sprintf("live/%d-%d.%s", lease, task, p))
}

// Setup is all that an agent knows before its first order.
type Setup struct {
	Site  string     `msgpack:"site"`
	Shape work.Shape `msgpack:"shape"`
	// Local says that the node is on the agent's host.
	Local bool `msgpack:"local,omitempty"`
	// Lines are the site's set-up lines. If Env is set, the node has evaluated them and that is the outcome.
	Lines []string `msgpack:"lines,omitempty"`
	Env   []string `msgpack:"env,omitempty"`
	// Idle is how long the agent waits for a task before it leaves.
	Idle time.Duration `msgpack:"idle"`
	// Pulse is how often it shows that it lives, and looks for the stop file.
	Pulse time.Duration `msgpack:"pulse"`
}

// Create makes the folder ready for an agent. It may be called again until the allocation has been submitted.
func (d Dir) Create(s Setup) error {
	data, err := codec.Encode(s)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	for _, name := range []string{"orders", "events", "inputs", "results", "live", "slots"} {
		if err := os.Mkdir(d.Path(name), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	// The pulse exists from the start, so that no NFS client remembers it as missing, and it has its block.
	if err := d.Beat(0); err != nil {
		return err
	}
	return os.WriteFile(d.Path("setup"), data, 0o600)
}

// Submitting records that a job which runs program is about to be submitted.
func (d Dir) Submitting(program string) error {
	return os.WriteFile(d.Path("submit"), []byte(program), 0o600)
}

// Submitted returns what Submitting recorded. It reports false only if that is known never to have been called.
func (d Dir) Submitted() (program string, maybe bool) {
	data, err := ReadAt(d.Path("submit"), 0, 4096)
	return string(data), !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

// Destroy deletes the folder. The setup and the orders go before the claim, so that a job which starts meanwhile finds
// nothing to run again.
func (d Dir) Destroy() error {
	for _, path := range []string{d.Path("setup"), d.Orders(), string(d)} {
		if err := Remove(path); err != nil && !errors.Is(err, syscall.ENOTDIR) {
			return err
		}
	}
	return nil
}

// Setup reads what Create wrote.
func (d Dir) Setup() (Setup, error) {
	var s Setup
	data, err := os.ReadFile(d.Path("setup"))
	if err == nil {
		err = codec.Decode(data, &s)
	}
	return s, err
}

// Claim takes the folder, and reports whether the caller was the first to try. Making a folder is atomic on every
// network file system.
func (d Dir) Claim() (bool, error) {
	err := os.Mkdir(d.Path("claim"), 0o700)
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}

// Claimed reports whether somebody is known to have claimed the folder.
func (d Dir) Claimed() bool { return d.has("claim") }

// Gone reports whether the folder is known to have been deleted, or to be in the course of it.
func (d Dir) Gone() bool {
	_, err := os.Lstat(d.Path("setup"))
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE)
}

// Stop asks the agent to end its tasks and leave. It reaches an agent that the batch system has lost sight of.
func (d Dir) Stop() error { return os.WriteFile(d.Path("stop"), nil, 0o600) }

// Stopped reports whether Stop has been called.
func (d Dir) Stopped() bool { return d.has("stop") }

func (d Dir) has(name string) bool {
	_, err := os.Lstat(d.Path(name))
	return err == nil
}

// Beat records the agent's age. It overwrites in place, so that it works on a full disk.
func (d Dir) Beat(age time.Duration) error {
	f, err := os.OpenFile(d.Path("pulse"), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(f, "%20d\n", age)
	return errors.Join(err, f.Close())
}

// Pulse returns the age that the agent last recorded, or zero. An agent lives for as long as this changes.
func (d Dir) Pulse() time.Duration {
	data, _ := ReadAt(d.Path("pulse"), 0, 32)
	age, err := strconv.ParseUint(strings.TrimSpace(string(data)), 10, 62)
	if err != nil {
		return 0
	}
	return time.Duration(age)
}

// ReadAt reads up to limit bytes of a file that an agent wrote. A negative offset counts from the end. It follows no
// link and does not hang on a pipe.
func ReadAt(path string, offset int64, limit int) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if offset < 0 {
		offset = max(info.Size()+offset, 0)
	}
	data := make([]byte, max(min(int64(limit), info.Size()-offset), 0))
	n, err := f.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// LastWords returns the end of a log as one line that is safe on a terminal, or nothing if it cannot be read.
func LastWords(path string) string {
	const limit = 600
	data, _ := ReadAt(path, -limit, limit)
	blank := func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }
	return strings.Join(strings.FieldsFunc(strings.ToValidUTF8(string(data), ""), blank), " ")
}

// Readable says why this account cannot read a file, or list and enter a folder. The error does not hold the path.
func Readable(path string) error {
	if err := unix.Access(path+"/.", unix.R_OK); !errors.Is(err, syscall.ENOTDIR) {
		return err
	}
	return unix.Access(path, unix.R_OK)
}

// Remove deletes a tree, even one in which a task has taken away its own rights.
func Remove(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	_ = filepath.WalkDir(path, func(name string, e fs.DirEntry, err error) error {
		if err == nil && e.IsDir() {
			_ = os.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(path)
}
