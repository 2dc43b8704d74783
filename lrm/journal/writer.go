package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
)

// A Writer appends to a journal, which must have no other live writer. It holds no open file.
type Writer struct {
	dir  string
	end  Cursor // after the last whole frame
	next uint32 // the number of the next file
	own  bool   // end is in a file that this writer began
}

// NewWriter begins a new life of the writer of dir. What a former life left half written is given up.
func NewWriter(dir string) (*Writer, error) {
	numbers, err := files(dir)
	if err != nil {
		return nil, err
	}
	w := &Writer{dir: dir, next: 1}
	for _, n := range slices.Backward(numbers) {
		w.next = max(w.next, n+1)
		_, err := readLink(dir, n)
		if errors.Is(err, errUnfinished) {
			continue
		}
		if err == nil {
			r := NewReader(dir, firstFrame(n))
			err = r.readFile(func(Frame) bool { return true })
			w.end = r.at
		}
		if err != nil && !errors.Is(err, errUnfinished) {
			return nil, err
		}
		break
	}
	return w, nil
}

// Append writes one frame for each payload. After an error a reader may have seen some of them, so the next call
// must begin with the same payloads; they then arrive once.
func (w *Writer) Append(payloads ...[]byte) error {
	var buf []byte
	at, flag := w.end, os.O_WRONLY
	begin := !w.own || at.offset() >= fileSize
	if begin {
		at, flag = startOf(w.next), flag|os.O_CREATE
		buf = appendFrame(buf, at, binary.LittleEndian.AppendUint64(nil, uint64(w.end)))
	}
	for _, p := range payloads {
		if len(p) > MaxFrame {
			return fmt.Errorf("a frame of %d bytes is over the limit of %d", len(p), MaxFrame)
		}
		if len(buf) > maxAppend {
			return fmt.Errorf("more than %d bytes cannot be appended at once", maxAppend)
		}
		buf = appendFrame(buf, at, p)
	}
	f, err := open(w.dir, at.file(), flag)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(buf, at.offset())
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	w.end, w.own, w.next = at+Cursor(len(buf)), true, at.file()+1
	return nil
}
