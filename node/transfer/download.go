package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/souk/souk/node/mesh"
	"github.com/souk/souk/store/blob"
)

const (
	// window is how many files are asked for ahead of the one that is arriving. Each holds a file descriptor.
	window = 32
	// maxCommits is how many files are synced at once while the next ones arrive.
	maxCommits = 4
	// roomEvery is how many bytes are written between two looks at the free space.
	roomEvery = 16 << 20
)

// A download is one stream to a site. One goroutine asks, one receives, and a few commit.
type download struct {
	*source
	conn  net.Conn
	asked chan incoming
	// finishing holds the work that need not hold up the stream. Its failures concern one file, so the rest go on.
	finishing errgroup.Group
}

// incoming is a file that this download has claimed.
type incoming struct {
	want
	partial *blob.Partial
}

// download fetches those of refs that no other call has claimed, and tells deny of each that the site lacks.
func (s *source) download(ctx context.Context, refs []blob.Ref, deny func(blob.Sum)) error {
	if err := s.cfg.Room(); err != nil {
		return err
	}
	opened := s.streams(s.site).opened
	if err := opened.Acquire(ctx, 1); err != nil {
		return err
	}
	defer opened.Release(1)
	opening, cancel := context.WithTimeout(ctx, s.stall)
	defer cancel()
	conn, err := s.cfg.Mesh.Dial(opening, s.site, protocol)
	if err != nil {
		return err
	}
	defer mesh.Abort(conn)

	d := &download{source: s, conn: conn, asked: make(chan incoming, window)}
	d.finishing.SetLimit(maxCommits)
	halves, live := errgroup.WithContext(ctx)
	context.AfterFunc(live, func() { mesh.Abort(conn) })
	halves.Go(func() error { return d.ask(live, refs) })
	halves.Go(func() error { return d.receive(deny) })
	err = halves.Wait()
	for in := range d.asked {
		d.leave(in)
	}
	if unfinished := d.finishing.Wait(); err != nil || unfinished != nil {
		return cmp.Or(ctx.Err(), unfinished, err)
	}
	return nil
}

// ask claims each file only as its turn comes, so that a call for one file does not wait behind a call for thousands.
func (d *download) ask(ctx context.Context, refs []blob.Ref) error {
	defer close(d.asked)
	for _, ref := range refs {
		if !d.claim(ref.Sum) {
			continue
		}
		if d.mayReuse(ref.Sum) && d.cfg.Blobs.Has(ref.Sum) {
			d.release(ref.Sum)
			continue
		}
		partial, err := d.partial(ref.Sum)
		if err != nil {
			d.release(ref.Sum)
			return err
		}
		in := incoming{want: want{Sum: ref.Sum, Size: ref.Size, From: min(partial.Size(), ref.Size)}, partial: partial}
		select {
		case d.asked <- in:
		case <-ctx.Done():
			d.leave(in)
			return ctx.Err()
		}
		if mesh.WriteValue(d.conn, in.want) != nil {
			return nil // receive is about to learn why, perhaps in the site's own words
		}
	}
	return nil
}

func (d *download) receive(deny func(blob.Sum)) error {
	r := patientReader{conn: d.conn, limit: d.stall}
	for in := range d.asked {
		reply, err := mesh.ReadValue[answer](r, maxFrame)
		if err == nil && reply == (answer{}) {
			if err = d.fill(in, r); err == nil {
				d.finishing.Go(func() error { return d.commit(in) })
				continue
			}
		}
		d.leave(in)
		switch {
		case err != nil:
			return err
		case reply.Missing:
			deny(in.Sum)
		default:
			d.finishing.Go(func() error { return fmt.Errorf("the site refused file %.12s: %.300q", in.Sum, reply.Refusal) })
		}
	}
	return nil
}

// fill writes the rest of a file, and never more than its size, whatever the site sends.
func (d *download) fill(in incoming, r io.Reader) error {
	for in.partial.Size() < in.Size {
		if err := d.cfg.Room(); err != nil {
			return err
		}
		n, err := io.CopyN(in.partial, r, min(in.Size-in.partial.Size(), roomEvery))
		if d.moved += n; err != nil {
			return err
		}
	}
	return nil
}

func (d *download) commit(in incoming) error {
	defer d.leave(in)
	err := in.partial.Commit()
	if err == nil {
		d.credit(in.Sum)
	} else if errors.Is(err, blob.ErrMismatch) && in.From > 0 {
		return nil // A crash may have damaged the old part. It is gone now, so the next round starts from nothing.
	}
	return err
}

// leave gives up the claim on a file. What has arrived of it stays.
func (d *download) leave(in incoming) {
	_ = in.partial.Close() // a lost write shows in the sum
	d.release(in.Sum)
}

// patientReader waits for as long as bytes keep coming, however slowly.
type patientReader struct {
	conn  net.Conn
	limit time.Duration
}

func (r patientReader) Read(p []byte) (int, error) {
	_ = r.conn.SetReadDeadline(time.Now().Add(r.limit)) // fails only on a stream that Read finds ended
	n, err := r.conn.Read(p)
	if failed, ok := errors.AsType[net.Error](err); ok && failed.Timeout() {
		return n, fmt.Errorf("the site sent nothing for %s: %w", r.limit, err)
	} else if err != nil && n == 0 {
		return 0, fmt.Errorf("the stream broke: %w", err)
	}
	return n, err
}
