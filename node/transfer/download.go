package transfer

import (
	"bufio"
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
	window = 48
	// Wants for files below smallFile bytes are sent wantsAtOnce at a time, which must be less than window.
	smallFile, wantsAtOnce = 128 << 10, 16
	// maxBatch is how many files are committed together, and how many more may arrive meanwhile.
	maxBatch = 64
	// roomEvery is how many bytes are written between two looks at the free space.
	roomEvery = 16 << 20
)

// A download is one stream to a site. One goroutine asks, one receives, and one commits.
type download struct {
	*source
	conn  net.Conn
	asked chan incoming
	// arrived holds whole files, so that the disk does not hold up the stream.
	arrived chan incoming
	// refused is the first refusal. Like a failure to commit it concerns one file, so the rest go on.
	refused error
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

	d := &download{source: s, conn: conn, asked: make(chan incoming, window), arrived: make(chan incoming, maxBatch)}
	committed := make(chan error)
	go func() { committed <- d.commitAll() }()
	halves, live := errgroup.WithContext(ctx)
	context.AfterFunc(live, func() { mesh.Abort(conn) })
	halves.Go(func() error { return d.ask(live, refs) })
	halves.Go(func() error { return d.receive(deny) })
	err = halves.Wait()
	for in := range d.asked {
		d.leave(in)
	}
	close(d.arrived)
	if unfinished := cmp.Or(<-committed, d.refused); err != nil || unfinished != nil {
		return cmp.Or(ctx.Err(), unfinished, err)
	}
	return nil
}

// ask claims each file only as its turn comes, so that a call for one file does not wait behind a call for thousands.
func (d *download) ask(ctx context.Context, refs []blob.Ref) error {
	defer close(d.asked)
	// If a write fails, receive is about to learn why, perhaps in the site's own words.
	w, count := bufio.NewWriter(d.conn), 0
	defer w.Flush()
	for _, ref := range refs {
		// Reading a large part again takes long, and receive would take that for a stall.
		large := ref.Size >= smallFile
		if large && w.Flush() != nil {
			return nil
		}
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
		if count++; mesh.WriteValue(w, in.want) != nil || (large || count%wantsAtOnce == 0) && w.Flush() != nil {
			return nil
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
				d.arrived <- in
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
			d.refused = cmp.Or(d.refused, fmt.Errorf("the site refused file %.12s: %.300q", in.Sum, reply.Refusal))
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

// commitAll stores files until no more arrive, each time all that wait, and returns the first failure.
func (d *download) commitAll() (failure error) {
	for first := range d.arrived {
		batch, partials := []incoming{first}, []*blob.Partial{first.partial}
		for range len(d.arrived) {
			in := <-d.arrived
			batch, partials = append(batch, in), append(partials, in.partial)
		}
		for i, err := range blob.CommitAll(partials...) {
			failure = cmp.Or(failure, d.settle(batch[i], err))
		}
	}
	return failure
}

// settle takes the outcome of a file's commit.
func (d *download) settle(in incoming, err error) error {
	defer d.leave(in)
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
