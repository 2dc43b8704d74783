// Package unpack reads the simulator's input files, which archives publish both plain and gzipped.
package unpack

import (
	"bufio"
	"compress/gzip"
	"io"
)

// Reader returns r's content, unpacked if it is gzipped.
func Reader(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		return gzip.NewReader(buffered)
	}
	return buffered, nil
}
