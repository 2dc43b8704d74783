package agent

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/store/blob"
)

// lineStride is how many lines share an entry of the index, which keeps that small for millions of them.
const lineStride = 64

// lines finds a task's line of --each-line.
type lines struct {
	dir folder.Dir
	ref blob.Ref

	mu    sync.Mutex
	index []int64
}

// lineCache keeps the indexes of files, since a job comes in many leases.
type lineCache map[blob.Sum]*lines

func (c lineCache) of(dir folder.Dir, ref blob.Ref) *lines {
	switch {
	case ref.IsZero():
		return nil
	case ref.Sum == "":
		return &lines{dir: dir, ref: ref}
	case c[ref.Sum] == nil:
		if len(c) >= 16 {
			clear(c)
		}
		c[ref.Sum] = &lines{dir: dir, ref: ref}
	}
	return c[ref.Sum]
}

// get returns line n, counted from 0, without its end. It reads from the nearest line whose place is known.
func (l *lines) get(n int) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	text, err := openContent(l.dir, l.ref)
	if err != nil {
		return "", fmt.Errorf("cannot read the lines of --each-line: %w", err)
	}
	defer text.Close()
	if l.index == nil {
		l.index = []int64{0}
	}
	known := min(n/lineStride, len(l.index)-1)
	at := l.index[known]
	r := bufio.NewReader(io.NewSectionReader(text, at, l.ref.Size-at))
	for i := known * lineStride; ; i++ {
		if i == len(l.index)*lineStride {
			l.index = append(l.index, at)
		}
		line, err := r.ReadString('\n')
		switch {
		case errors.Is(err, io.EOF):
			return "", jobError{cannotRun, fmt.Errorf("--each-line has no line %d", n+1)}
		case err != nil:
			return "", err
		case i == n:
			return line[:len(line)-1], nil
		}
		at += int64(len(line))
	}
}
