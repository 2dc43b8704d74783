package client

import (
	"fmt"
	"io"
	"os"
)

// maxList has room for the most tasks of a job, with a line of a hundred bytes each.
const maxList = 1 << 30

// ReadFile reads a file that a job names and that must be held in memory, such as its list of lines.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.Size() > maxList {
		return nil, tooLong(path)
	}
	return ReadList(path, f)
}

// ReadList is ReadFile for a stream.
func ReadList(name string, r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxList+1))
	if len(data) > maxList {
		return nil, tooLong(name)
	}
	return data, err
}

func tooLong(name string) error {
	return fmt.Errorf("%s is over %d MiB; data goes to tasks with --send, and a list that long in several jobs", name, maxList>>20)
}
