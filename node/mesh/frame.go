package mesh

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/store/codec"
)

// A frame is a length of four bytes, most significant first, and that many bytes.
const (
	frameHeader = 4
	frameStart  = 64 << 10 // how much room a frame gets before any of it has come
)

func writeFrame(w io.Writer, payload []byte) error {
	if _, err := w.Write(binary.BigEndian.AppendUint32(nil, uint32(len(payload)))); err != nil {
		return err
	}
	_, err := w.Write(payload)
	return err
}

func readFrame(r io.Reader, limit int) ([]byte, error) {
	var header [frameHeader]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if int64(size) > int64(limit) {
		return nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, limit)
	}
	// Memory is spent as the bytes arrive, not on the header's word.
	payload := make([]byte, 0, min(size, frameStart))
	for left := int(size); left > 0; {
		payload = slices.Grow(payload, min(left, max(1, 3*len(payload))))
		next := payload[len(payload):min(cap(payload), int(size))]
		if _, err := io.ReadFull(r, next); err != nil {
			return nil, err
		}
		payload, left = payload[:len(payload)+len(next)], left-len(next)
	}
	return payload, nil
}

// WriteValue writes v to a stream as one frame.
func WriteValue[T any](w io.Writer, v T) error {
	data, err := codec.Encode(v)
	if err != nil {
		return err
	}
	return writeFrame(w, data)
}

// ReadValue reads what WriteValue wrote, and nothing beyond it. A frame over the limit is refused unread.
func ReadValue[T any](r io.Reader, limit int) (v T, err error) {
	data, err := readFrame(r, limit)
	if err == nil {
		err = codec.Decode(data, &v)
	}
	return v, err
}

// ask writes a question and reads its answer.
func ask[A, Q any](rw io.ReadWriter, question Q, limit int) (answer A, err error) {
	if err := WriteValue(rw, question); err != nil {
		return answer, err
	}
	return ReadValue[A](rw, limit)
}

// bound resets a stream when ctx ends or the time is up. Calling done closes it in good order instead.
func bound(ctx context.Context, s network.MuxedStream, limit time.Duration) (done func()) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	stop := context.AfterFunc(ctx, func() { abort(s) })
	return func() {
		s.Close()
		stop()
		cancel()
	}
}

// printable makes a peer's words safe for a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, fmt.Sprintf("%.500s", text))
}
