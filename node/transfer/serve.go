package transfer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/souk/souk/node/mesh"
	"github.com/souk/souk/store/blob"
)

const (
	protocol   = "/souk/files/1"
	maxFrame   = 4 << 10
	sendBuffer = 128 << 10
)

// want asks for a file from an offset to its end.
type want struct {
	Sum  blob.Sum `msgpack:"sum"`
	Size int64    `msgpack:"size"`
	From int64    `msgpack:"from,omitempty"`
}

// answer replies to a want. The bytes follow unless one of its fields is set.
type answer struct {
	Missing bool   `msgpack:"missing,omitempty"`
	Refusal string `msgpack:"refusal,omitempty"`
}

// serve answers wants until the stream ends. It sets no deadline: a site that resumes a huge file is silent while it
// reads its part again, and one that stalls holds up only its own streams.
func (t *Transfer) serve(from string, conn net.Conn) {
	served := t.streams(from).served
	if !served.TryAcquire(1) {
		_ = mesh.WriteValue(conn, answer{Refusal: fmt.Sprintf("it serves at most %d streams to one site", maxServed)})
		return
	}
	defer served.Release(1)
	mayHave, err := t.access(from)
	if err != nil {
		// Not "missing", which is final. The cause is no business of another owner's.
		_ = mesh.WriteValue(conn, answer{Refusal: "it cannot tell just now which files it shares"})
		return
	}
	defer mesh.Abort(conn) // the other site ends the stream only when it has read all that it wants
	r, w := bufio.NewReader(conn), bufio.NewWriterSize(conn, sendBuffer)
	for {
		asked, err := mesh.ReadValue[want](r, maxFrame)
		if err != nil || t.send(w, asked, mayHave(asked.Sum)) != nil || r.Buffered() == 0 && w.Flush() != nil {
			return
		}
	}
}

// access returns the test for which files a site may have.
func (t *Transfer) access(site string) (mayHave func(blob.Sum) bool, err error) {
	_, foreign := t.cfg.Owner(site)
	var shared map[blob.Sum]bool
	if foreign && t.cfg.Shared != nil {
		ctx, cancel := context.WithTimeout(context.Background(), t.stall)
		defer cancel()
		shared, err = t.cfg.Shared(ctx, site)
	}
	return func(sum blob.Sum) bool { return !foreign || shared[sum] }, err
}

func (t *Transfer) send(w io.Writer, asked want, allowed bool) error {
	if !asked.Sum.Valid() || asked.Size <= 0 || asked.From < 0 || asked.From > asked.Size {
		return errors.New("malformed want")
	}
	if !allowed {
		return mesh.WriteValue(w, answer{Missing: true})
	}
	f, err := t.cfg.Blobs.Open(blob.Ref{Sum: asked.Sum, Size: asked.Size})
	if isAbsent(err) {
		return mesh.WriteValue(w, answer{Missing: true})
	} else if err != nil {
		return mesh.WriteValue(w, answer{Refusal: err.Error()})
	}
	defer f.Close()
	if _, err := f.Seek(asked.From, io.SeekStart); err != nil {
		return err
	}
	if err := mesh.WriteValue(w, answer{}); err != nil {
		return err
	}
	_, err = io.CopyN(w, f, asked.Size-asked.From)
	return err
}
