// Package journal carries an ordered stream from one process to another through a folder, which may lie on a network
// file system. It needs no route between the two, and either may restart.
//
// A Writer appends frames to numbered files, and begins a new file in each of its lives and past a few megabytes. A
// frame is its own Cursor, a length, a checksum and the payload. The first frame of a file holds the Cursor at which
// the file before it ended, so a Reader changes files only once it has read all that the writer knew to be there.
// Whatever does not check is taken for a write that is still on its way, and is read again on the next call.
//
// Files are opened for each read and write, which is what makes NFS show one host's data to another. Nothing is
// synced. A Watcher says when it is worth reading again.
package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// MaxFrame is the longest payload.
const MaxFrame = 16 << 20

const (
	fileSize   = 8 << 20
	headerSize = 16
	linkSize   = 8
	// maxAppend keeps a file's offsets within their half of a Cursor.
	maxAppend = 1 << 30
)

// Cursor is a place between frames: a file's number in the upper half and an offset in the lower. Cursors rise through
// a journal, and zero is its start.
type Cursor uint64

func startOf(file uint32) Cursor { return Cursor(file) << 32 }
func (c Cursor) file() uint32    { return uint32(c >> 32) }
func (c Cursor) offset() int64   { return int64(uint32(c)) }

func fileName(dir string, file uint32) string { return filepath.Join(dir, fmt.Sprintf("%010d", file)) }

// files lists the numbers of the journal's files, in rising order.
func files(dir string) ([]uint32, error) {
	entries, err := os.ReadDir(dir)
	var numbers []uint32
	for _, e := range entries {
		if n, err := strconv.ParseUint(e.Name(), 10, 32); err == nil && len(e.Name()) == 10 && n > 0 {
			numbers = append(numbers, uint32(n))
		}
	}
	return numbers, err
}

// open neither follows a link nor hangs on a pipe, because the other end of a journal is not trusted.
func open(dir string, file uint32, flag int) (*os.File, error) {
	return os.OpenFile(fileName(dir, file), flag|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o600)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(header, payload []byte) uint32 {
	return crc32.Update(crc32.Checksum(header[:12], castagnoli), castagnoli, payload)
}

// appendFrame adds a frame to buf, whose first byte belongs at base.
func appendFrame(buf []byte, base Cursor, payload []byte) []byte {
	start := len(buf)
	buf = binary.LittleEndian.AppendUint64(buf, uint64(base)+uint64(start))
	buf = binary.LittleEndian.AppendUint32(buf, uint32(len(payload)))
	buf = binary.LittleEndian.AppendUint32(buf, checksum(buf[start:], payload))
	return append(buf, payload...)
}

var errUnfinished = errors.New("a frame is incomplete or damaged")

// readFrame reads the frame that belongs at a cursor. It gives io.EOF if no byte of one is there.
func readFrame(r io.Reader, at Cursor) ([]byte, error) {
	header := make([]byte, headerSize)
	if _, err := io.ReadFull(r, header); errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errUnfinished
	} else if err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(header[8:])
	if Cursor(binary.LittleEndian.Uint64(header)) != at || size > MaxFrame {
		return nil, errUnfinished
	}
	payload := make([]byte, size)
	if _, err := io.ReadFull(r, payload); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errUnfinished
	} else if err != nil {
		return nil, err
	}
	if checksum(header, payload) != binary.LittleEndian.Uint32(header[12:]) {
		return nil, errUnfinished
	}
	return payload, nil
}

// Trim deletes the files that lie wholly before a cursor.
func Trim(dir string, upTo Cursor) error {
	numbers, err := files(dir)
	for _, n := range numbers {
		if n < upTo.file() {
			if failed := os.Remove(fileName(dir, n)); !errors.Is(failed, fs.ErrNotExist) {
				err = errors.Join(err, failed)
			}
		}
	}
	return err
}

// SameFile reports whether moving from c to d leaves nothing more to Trim.
func (c Cursor) SameFile(d Cursor) bool { return c.file() == d.file() }
