package guest

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/libp2p/go-yamux/v5"
	"golang.org/x/sync/errgroup"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
)

// A deputy's standard input and output carry many streams. The node opens the first, sends a brief and gets a verdict;
// then instructions go one way on it and reports the other. Each further stream is a peek by the node or an errand by
// the deputy. Nothing here is stored, but a running node may start a deputy from an upgraded program.
const protocol = 1

const (
	// maxShort bounds the messages that carry no order, event or output.
	maxShort = 64 << 10
	// maxStreams is above what an honest side opens at once.
	maxStreams = 32
	// patience is how long a deputy may take to answer.
	patience = time.Minute
)

// A brief is all that a deputy knows of its node.
type brief struct {
	Protocol int
	// UID is the account's, and NodeUID the node's.
	UID, NodeUID int
	// Secrets are what the account must not reach, and Binary what it must not change. No path has a link in it.
	Secrets     []string
	Binary, Dir string
	System      System
	// Env is what leads to the batch system.
	Env         []string
	Site, Epoch string
	Setup       []string
	NoMemory    bool
	Poll, Idle  time.Duration
	// CheckOnly ends the deputy after its verdict.
	CheckOnly bool
}

// A verdict is empty for yes. Later says that a no may not last.
type verdict struct {
	No    string
	Later bool
}

// An instruction is a command, or else asks for a sweep that spares Known.
type instruction struct {
	Command *negotiation.Command
	Known   []work.Tag
}

// A report is news, or that Written more orders of News.Tag are in its folder, or that a sweep found nothing.
type report struct {
	News    seller.News
	Written int
	Tidy    bool
}

// A peek asks for live output, which comes back as bytes.
type peek struct {
	Tag    work.Tag
	Lease  work.LeaseID
	Task   int
	Part   folder.Part
	Offset int64
	Limit  int
}

// An errand moves a file. Without a Tag it asks for an input: the node answers with its size, zero if it has none, and
// the content. With one it offers the result file Name: the node gives a verdict and then says whether it wants the
// content, after which it gives another verdict.
type errand struct {
	File blob.Ref
	Tag  work.Tag
	Name string
}

// join makes a session of two pipes. If either ends, so does the session.
func join(r io.Reader, w io.Writer, side func(net.Conn, *yamux.Config, func() (yamux.MemoryManager, error)) (*yamux.Session, error)) (*yamux.Session, error) {
	near, far := net.Pipe()
	pump := func(to io.Writer, from io.Reader) {
		_, _ = io.Copy(to, from)
		_ = far.Close()
	}
	go pump(w, far)
	go pump(far, r)
	c := yamux.DefaultConfig()
	c.MaxIncomingStreams, c.MaxStreamWindowSize, c.ConnectionWriteTimeout, c.LogOutput = maxStreams, 1<<20, patience, io.Discard
	return side(near, c, nil)
}

// send writes one message, in one call. If it cannot be encoded, the error is a tooLarge.
func send[T any](w io.Writer, message T) error {
	data, err := codec.Encode(message)
	if err != nil {
		return tooLarge{err}
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...))
	return err
}

type tooLarge struct{ error }

func receive[T any](r io.Reader, limit int) (message T, err error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return message, err
	}
	if int64(size) > int64(limit) {
		return message, fmt.Errorf("a message claims %d bytes, and may have %d", size, limit)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(r, data); err != nil {
		return message, err
	}
	err = codec.Decode(data, &message)
	return message, err
}

// answerAll handles each stream that the other side opens, until the session ends.
func answerAll[T any](s *yamux.Session, handle func(question T, stream net.Conn)) {
	// A stream that its opener has dropped no longer counts against the session's limit.
	var handlers errgroup.Group
	handlers.SetLimit(maxStreams)
	for {
		stream, err := s.Accept()
		if err != nil {
			return
		}
		handlers.Go(func() error {
			defer stream.Close()
			if question, err := receive[T](stream, maxShort); err == nil {
				handle(question, stream)
			}
			return nil
		})
	}
}
