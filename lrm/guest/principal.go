package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/libp2p/go-yamux/v5"

	"github.com/souk/souk/lrm/fleet"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// A principal is the node as its deputy's fleet sees it.
type principal struct {
	session *yamux.Session
	fleet   *fleet.Fleet

	mu      sync.Mutex
	control net.Conn
	// spoiled holds the tags of allocations that have had events which could not be sent.
	spoiled sync.Map
}

func (p *principal) report(r report) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return send(p.control, r)
}

// notify drops every event after one that it cannot send: a later Bye would vouch for results that were missed.
func (p *principal) notify(n seller.News) {
	if _, spoiled := p.spoiled.Load(n.Tag); spoiled {
		n.Events = nil
	}
	if _, large := errors.AsType[tooLarge](p.report(report{News: n})); large && n.Events != nil {
		p.spoiled.Store(n.Tag, true)
		p.fleet.Do(negotiation.Command{Tag: n.Tag, Verb: negotiation.Stop})
		p.notify(n)
	}
}

func (p *principal) Written(tag work.Tag, n int) {
	_ = p.report(report{News: seller.News{Tag: tag}, Written: n})
}

// ask begins an errand, and returns the node's first answer.
func ask[T any](p *principal, e errand) (stream *yamux.Stream, answer T, err error) {
	if stream, err = p.session.OpenStream(context.Background()); err == nil {
		if err = send(stream, e); err == nil {
			answer, err = receive[T](stream, maxShort)
		}
	}
	return stream, answer, p.orQuit(err)
}

// orQuit ends the session on a failure to reach the node, so that the failure is never reported as a task's.
func (p *principal) orQuit(err error) error {
	if err != nil {
		_ = p.session.Close()
	}
	return err
}

func (p *principal) Has(sum blob.Sum) bool {
	stream, size, err := ask[int64](p, errand{File: blob.Ref{Sum: sum}})
	if err == nil {
		_ = stream.Reset()
	}
	return size > 0 || err != nil
}

func (p *principal) Export(sum blob.Sum, path string) error {
	stream, size, err := ask[int64](p, errand{File: blob.Ref{Sum: sum}})
	if err != nil {
		return err
	}
	defer func() { _ = stream.Reset() }()
	if size == 0 {
		return fmt.Errorf("file %.12s: %w", sum, fs.ErrNotExist)
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = io.CopyN(temp, stream, size)
	if err := errors.Join(err, temp.Chmod(0o444), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}

// Adopt takes the path of a result file, TAG/results/NAME.
func (p *principal) Adopt(path string, ref blob.Ref) error {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() != ref.Size {
		return errors.Join(err, blob.ErrMismatch)
	}
	tag := work.Tag(filepath.Base(filepath.Dir(filepath.Dir(path))))
	stream, v, err := ask[verdict](p, errand{File: ref, Tag: tag, Name: filepath.Base(path)})
	if err != nil {
		return err
	}
	defer func() { _ = stream.Reset() }()
	wanted, err := receive[bool](stream, maxShort)
	if err == nil && wanted && v.No == "" {
		if _, err := io.CopyN(stream, file, ref.Size); err != nil {
			return err
		}
		v, err = receive[verdict](stream, maxShort)
	}
	switch {
	case v.Later:
		// With this error a fleet keeps the file, however long it takes.
		return fmt.Errorf("%s: %w", v.No, syscall.ENOSPC)
	case v.No != "":
		return errors.New(v.No)
	}
	return p.orQuit(err)
}
