package home

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"strconv"
)

const (
	headerSize  = 9 // a checksum of the rest, a kind and a length
	maxPayload  = 256 << 10
	segmentSize = 4 << 20
	// maxSegments bounds how far a writer gets ahead of its reader.
	maxSegments = 4
)

type frameKind byte

const (
	dataFrame frameKind = iota + 1
	nextFrame           // the lane goes on in the next segment
	endFrame
)

// A lane is one direction of a tunnel, as its one writer or its one reader sees it: checksummed frames in numbered,
// append-only files, which the reader deletes as it goes.
//
// It suits NFS in three ways. A file is opened for each access, as only close and open carry changes between hosts. A
// frame that is cut short or reads as zeros is read again later. And a file is made before anyone looks for it, because
// a failed lookup is remembered for up to a minute.
type lane struct {
	prefix  string
	segment int
	offset  int64
}

func (l *lane) path(segment int) string { return l.prefix + "-" + strconv.Itoa(segment) }

func (l *lane) create(segment int) error { return os.WriteFile(l.path(segment), nil, 0o600) }

// write appends one frame.
func (l *lane) write(kind frameKind, payload []byte) error {
	frame := make([]byte, headerSize, headerSize+len(payload))
	frame[4] = byte(kind)
	binary.BigEndian.PutUint32(frame[5:], uint32(len(payload)))
	frame = append(frame, payload...)
	binary.BigEndian.PutUint32(frame, crc32.ChecksumIEEE(frame[4:]))
	f, err := os.OpenFile(l.path(l.segment), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(frame, l.offset)
	if err = errors.Join(err, f.Close()); err == nil {
		l.offset += int64(len(frame))
	}
	return err
}

// send appends data, and waits first if the reader is too far behind.
func (l *lane) send(ctx context.Context, data []byte) error {
	if l.offset >= segmentSize {
		if err := l.awaitRemoval(ctx, l.segment+1-maxSegments); err != nil {
			return err
		}
		if err := l.create(l.segment + 1); err != nil {
			return err
		}
		if err := l.write(nextFrame, nil); err != nil {
			return err
		}
		l.segment, l.offset = l.segment+1, 0
	}
	return l.write(dataFrame, data)
}

func (l *lane) awaitRemoval(ctx context.Context, segment int) error {
	var wait backoff
	for {
		f, err := os.Open(l.path(segment))
		if gone(err) {
			return nil
		} else if err != nil {
			return err
		}
		_ = f.Close()
		if err := wait.sleep(ctx); err != nil {
			return err
		}
	}
}

// receive returns the next data, if a whole frame of it is there yet, and io.EOF after the last.
func (l *lane) receive() (data []byte, ok bool, err error) {
	frame, err := l.read()
	if frame == nil {
		return nil, false, err
	}
	l.offset += int64(len(frame))
	switch frameKind(frame[4]) {
	case nextFrame:
		if err := os.Remove(l.path(l.segment)); err != nil {
			return nil, false, err
		}
		l.segment, l.offset = l.segment+1, 0
		return nil, true, nil
	case dataFrame:
		return frame[headerSize:], true, nil
	default:
		return nil, false, io.EOF
	}
}

// read returns the frame at the lane's offset, or nil if it is not whole.
func (l *lane) read() ([]byte, error) {
	f, err := os.Open(l.path(l.segment))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var header [headerSize]byte
	if _, err := f.ReadAt(header[:], l.offset); err != nil {
		return nil, unlessEOF(err)
	}
	frame := make([]byte, headerSize+min(binary.BigEndian.Uint32(header[5:]), maxPayload))
	if _, err := f.ReadAt(frame, l.offset); err != nil || binary.BigEndian.Uint32(frame) != crc32.ChecksumIEEE(frame[4:]) {
		return nil, unlessEOF(err)
	}
	return frame, nil
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
