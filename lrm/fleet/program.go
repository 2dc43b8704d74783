package fleet

import (
	"errors"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/souk/souk/store/blob"
)

const (
	// programsDir lies among the allocations' folders. No tag has a dot.
	programsDir   = "souk.bin"
	programPrefix = "souk-"
)

// Locate returns the absolute path of a program, or of this one.
func Locate(binary string) (string, error) {
	if binary == "" {
		return os.Executable()
	}
	path, err := exec.LookPath(binary)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// A program is the binary that agents run. A cluster's get a copy in the work folder, named by its content, because
// compute nodes may not see the original, and it may be replaced while a job waits or runs. Local agents need the copy
// only once the original has gone, as it does after "go run" or an upgrade.
type program struct {
	// source is held open, so that it stays the version that the node started with.
	source *os.File
	dir    string
	local  bool

	mu   sync.Mutex
	path string
}

func openProgram(c Config) (*program, error) {
	binary, err := Locate(c.Binary)
	if err != nil {
		return nil, err
	}
	source, err := os.Open(binary)
	return &program{source: source, dir: filepath.Join(c.WorkDir, programsDir), local: c.Local}, err
}

func (p *program) inPlace() bool {
	held, _ := p.source.Stat()
	named, _ := os.Stat(p.source.Name())
	return os.SameFile(held, named)
}

func (p *program) close() { _ = p.source.Close() }

func (p *program) content() io.Reader { return io.NewSectionReader(p.source, 0, math.MaxInt64) }

func (p *program) name() error {
	if p.path != "" {
		return nil
	}
	ref, err := blob.SumOf(p.content())
	if err == nil && ref.IsZero() {
		err = errors.New(p.source.Name() + " is empty")
	}
	if err == nil {
		p.path = filepath.Join(p.dir, programPrefix+string(ref.Sum[:16]))
	}
	return err
}

// install returns the path to run, once record has noted who needs it. It looks for the copy each time, because
// scratch folders are purged.
func (p *program) install(record func(path string) error) (string, error) {
	if p.local && p.inPlace() {
		return p.source.Name(), record(p.source.Name())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.name(); err != nil {
		return "", err
	}
	if err := record(p.path); err != nil {
		return "", err
	}
	if _, err := os.Stat(p.path); err == nil {
		return p.path, nil
	}
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return "", err
	}
	temp, err := os.CreateTemp(p.dir, filepath.Base(p.path)+".")
	if err != nil {
		return "", err
	}
	defer os.Remove(temp.Name())
	_, err = io.Copy(temp, p.content())
	if err := errors.Join(err, temp.Chmod(0o500), temp.Sync(), temp.Close()); err != nil {
		return "", err
	}
	return p.path, os.Rename(temp.Name(), p.path)
}

// sweep removes the copies, whole or half made, of other versions that no allocation needs.
func (p *program) sweep(needed func() (map[string]bool, error)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	copies, _ := os.ReadDir(p.dir)
	if len(copies) == 0 {
		return nil
	}
	keep, err := needed()
	if err := errors.Join(err, p.name()); err != nil {
		return err
	}
	for _, c := range copies {
		version, _, _ := strings.Cut(c.Name(), ".")
		path := filepath.Join(p.dir, c.Name())
		if strings.HasPrefix(version, programPrefix) && !keep[version] && path != p.path {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}
