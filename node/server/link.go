package server

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"time"
)

// link hands its connection to the mesh. Both directions are framed, so that the client can say that its stream has
// ended and still hear why the link failed. The client sends HTTP chunks. The node sends "KIND LENGTH\n" and so many
// bytes: of kind data for the other site, up for that site's name, and error for its last word.
func (s *Server) link(w http.ResponseWriter, r *http.Request) error {
	p := parameters{r: r}
	caller := p.flag("caller")
	if p.err != nil {
		return p.err
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	// If the client has gone, the first read says so.
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: souk-link/1\r\n\r\n")
	end := linkEnd{httputil.NewChunkedReader(buffered), conn}
	err = s.Mesh.Link(r.Context(), end, caller, func(site string) {
		s.Log.Info("a link is up", "site", site)
		if s.regrouped(r, nil) == nil {
			_ = end.send("up", []byte(site))
		}
	})
	if err != nil && r.Context().Err() == nil {
		_ = end.send("error", []byte(err.Error()))
	}
	return nil
}

// linkEnd is the client's stream, as the mesh sees it.
type linkEnd struct {
	io.Reader
	conn net.Conn
}

// send makes one write, so that frames from several goroutines do not mix.
func (e linkEnd) send(kind string, payload []byte) error {
	_, err := e.conn.Write(append(fmt.Appendf(nil, "%s %d\n", kind, len(payload)), payload...))
	return err
}

func (e linkEnd) Write(p []byte) (int, error) {
	if err := e.send("data", p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close leaves a moment for the last word.
func (e linkEnd) Close() error { return e.conn.SetWriteDeadline(time.Now().Add(2 * time.Second)) }
