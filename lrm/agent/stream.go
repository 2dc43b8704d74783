package agent

import (
	"cmp"
	"errors"
	"io"
	"math"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/souk/souk/store/blob"
)

// A stream takes the standard output, or error, of a slot's tasks. It is a pipe that lasts as long as the slot. Unlike
// a file, that costs a short task no disk access, cannot be truncated by "> /dev/stderr", and leaves it to the agent
// to meet a full disk, which a command might not notice.
type stream struct {
	// writer is the descriptor that tasks get.
	writer uintptr
	reader *os.File
	fd     int
	turns  turns

	mu sync.Mutex
	// live is where the current task's output goes once it is shown or outgrows held. It is empty between tasks.
	live  string
	shown bool
	held  []byte
	file  *os.File
	err   error
}

const pipeSize = 64 << 10

var buffers = sync.Pool{New: func() any { return new([pipeSize]byte) }}

func newStream(t turns) (*stream, error) {
	var fds [2]int
	syscall.ForkLock.RLock()
	err := syscall.Pipe(fds[:])
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
		err = syscall.SetNonblock(fds[0], true)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	s := &stream{writer: uintptr(fds[1]), reader: os.NewFile(uintptr(fds[0]), "output"), fd: fds[0], turns: t}
	raw, err := s.reader.SyscallConn()
	if err != nil {
		return s, err
	}
	// Read calls this whenever the pipe may have more, until the reader is closed.
	go func() {
		for raw.Read(func(uintptr) bool { return s.take() }) == nil {
			continue
		}
	}()
	return s, nil
}

// take moves one bufferful out of the pipe, and reports whether there was any.
func (s *stream) take() (got bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.turns.take(func() { got = s.read() })
	return got
}

func (s *stream) read() bool {
	buf := buffers.Get().(*[pipeSize]byte)
	defer buffers.Put(buf)
	n, _ := syscall.Read(s.fd, buf[:])
	if n > 0 {
		s.add(buf[:n])
	}
	return n > 0
}

func (s *stream) add(output []byte) {
	switch {
	case s.live == "":
	case s.file == nil && !s.shown && len(s.held)+len(output) <= blob.MaxInline:
		s.held = append(s.held, output...)
	default:
		s.spill(output)
	}
}

// Write adds output as if the task had printed it.
func (s *stream) Write(output []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(output)
	return len(output), s.err
}

// drain empties the pipe, which holds at most a megabyte. The bound is against a stray process that goes on writing.
func (s *stream) drain() {
	for range 32 {
		if !s.take() {
			break
		}
	}
}

// copyTo writes the output so far, of a task whose processes are gone, to a file.
func (s *stream) copyTo(path string) error {
	s.drain()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.err != nil:
		return s.err
	case s.file == nil:
		return os.WriteFile(path, s.held, 0o600)
	}
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, io.NewSectionReader(s.file, 0, math.MaxInt64))
	return errors.Join(err, out.Close())
}

// drop ends a task's output, and keeps none of it.
func (s *stream) drop() {
	s.drain()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.live)
	}
	s.live, s.shown, s.held, s.file, s.err = "", false, nil, nil, nil
}

// spill writes what is held, and then more, to the live file. After an error output is dropped, so the task goes on.
func (s *stream) spill(more []byte) {
	if s.err == nil && s.file == nil {
		s.file, s.err = os.OpenFile(s.live, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	}
	for _, data := range [][]byte{s.held, more} {
		if s.err == nil && len(data) > 0 {
			_, s.err = s.file.Write(data)
		}
	}
	s.held = nil
}

// begin starts a task's output.
func (s *stream) begin(live string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.live = live
}

// show keeps the live file up to date from now on. There is none until there is output.
func (s *stream) show() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shown = true; len(s.held) > 0 {
		s.turns.take(func() { s.spill(nil) })
	}
}

// finish returns the output of a task whose processes are gone. If that is too large to travel inline, it is at path.
func (s *stream) finish(path string) (blob.Ref, error) {
	s.drain()
	s.mu.Lock()
	defer s.mu.Unlock()
	live, held, file, err := s.live, s.held, s.file, s.err
	s.live, s.shown, s.held, s.file, s.err = "", false, nil, nil, nil
	// The next task shares the pipe's flags with this one, which may have made it non-blocking.
	_, _ = unix.FcntlInt(s.writer, unix.F_SETFL, 0)
	if file == nil {
		return blob.Inline(held), err
	}
	ref, readErr := refOf(file)
	if err = cmp.Or(err, readErr, file.Close()); err == nil && ref.Sum != "" {
		if err = os.Rename(live, path); err == nil {
			return ref, nil
		}
	}
	if err = errors.Join(err, os.Remove(live)); err != nil {
		return blob.Ref{}, err
	}
	return ref, nil
}

func refOf(f *os.File) (blob.Ref, error) {
	size, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return blob.Ref{}, err
	}
	if size > blob.MaxInline {
		return blob.SumOf(io.NewSectionReader(f, 0, size))
	}
	data := make([]byte, size)
	_, err = f.ReadAt(data, 0)
	return blob.Inline(data), err
}

func (s *stream) close() {
	if s != nil {
		_ = s.reader.Close()
		_ = syscall.Close(int(s.writer))
	}
}
