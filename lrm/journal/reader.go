package journal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
)

// A Reader follows a journal. It holds no open file.
type Reader struct {
	dir     string
	at      Cursor
	buf     *bufio.Reader
	blocked error
	full    bool
}

// A Frame is one payload and the place just after it.
type Frame struct {
	Payload []byte
	End     Cursor
}

// NewReader returns a reader of the frames after from, which is zero or the End of a frame.
func NewReader(dir string, from Cursor) *Reader {
	return &Reader{dir: dir, at: from, buf: bufio.NewReaderSize(nil, 16<<10)}
}

// Read returns the frames that have arrived, stopping once they hold limit bytes. Blocked says why there are no more.
func (r *Reader) Read(limit int) []Frame {
	var frames []Frame
	for {
		r.blocked = nil
		if r.at != 0 {
			r.blocked = r.readFile(func(f Frame) bool {
				frames, limit = append(frames, f), limit-headerSize-len(f.Payload)
				return limit > 0
			})
		}
		if r.full = limit <= 0; r.full || !r.changeFile() {
			return frames
		}
	}
}

// Full reports whether the last Read stopped at its limit, so that more may be there already.
func (r *Reader) Full() bool { return r.full }

// Blocked is nil if the last Read stopped at a clean end. Otherwise it names what could not be read. That is damage
// only once the writer is known to be gone and its data has had time to arrive.
func (r *Reader) Blocked() error { return r.blocked }

func (r *Reader) readFile(take func(Frame) bool) error {
	f, err := open(r.dir, r.at.file(), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	r.buf.Reset(io.NewSectionReader(f, r.at.offset(), 1<<32-1-r.at.offset()))
	for {
		payload, err := readFrame(r.buf, r.at)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s, byte %d: %w", f.Name(), r.at.offset(), err)
		}
		r.at += Cursor(headerSize + len(payload))
		if !take(Frame{payload, r.at}) {
			return nil
		}
	}
}

// changeFile moves to the file that goes on from the reader's place, if there is one.
func (r *Reader) changeFile() bool {
	numbers, err := files(r.dir)
	for _, n := range numbers {
		if n <= r.at.file() {
			continue
		}
		var follows Cursor
		if follows, err = readLink(r.dir, n); err != nil {
			continue
		}
		if follows <= r.at {
			r.at = firstFrame(n)
			return true
		}
		err = fmt.Errorf("frames are missing before %s", fileName(r.dir, n))
		break
	}
	if r.blocked == nil {
		r.blocked = err
	}
	return false
}

func firstFrame(file uint32) Cursor { return startOf(file) + headerSize + linkSize }

// readLink returns where the journal ended when a file was begun.
func readLink(dir string, file uint32) (Cursor, error) {
	f, err := open(dir, file, os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	// Reading at an offset fails on a pipe, where a plain read would wait.
	link, err := readFrame(io.NewSectionReader(f, 0, headerSize+linkSize), startOf(file))
	if err == nil && len(link) != linkSize || errors.Is(err, io.EOF) {
		err = errUnfinished
	}
	if err != nil {
		return 0, fmt.Errorf("%s, byte 0: %w", f.Name(), err)
	}
	return Cursor(binary.LittleEndian.Uint64(link)), nil
}
