package server

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/souk/souk/store/blob"
)

func fileSum(r *http.Request) (blob.Sum, error) {
	sum := blob.Sum(r.PathValue("sum"))
	if !sum.Valid() {
		return "", badRequest("%.80q is not a SHA-256 sum in lower-case hexadecimal", sum)
	}
	return sum, nil
}

func (s *Server) getFile(w http.ResponseWriter, r *http.Request) error {
	sum, err := fileSum(r)
	if err != nil {
		return err
	}
	if theirs, err := s.theirs(r, sum); err != nil {
		return err
	} else if !theirs || !s.Blobs.Has(sum) {
		return blame(http.StatusNotFound, fmt.Errorf("the node has no file %s", sum))
	}
	content, err := s.Blobs.Open(blob.Ref{Sum: sum})
	if err != nil {
		return err
	}
	defer content.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, content)
	return nil
}

func (s *Server) putFile(_ http.ResponseWriter, r *http.Request) error {
	sum, err := fileSum(r)
	if err != nil {
		return err
	}
	err = s.Blobs.Receive(sum, roomy{r.Body, s.Room})
	if errors.Is(err, blob.ErrMismatch) {
		return badRequest("%w; did the file change while it was being sent?", err)
	}
	if err == nil {
		s.sent.add(user(r), sum)
	}
	return err
}

// roomy ends an upload before it takes the space that the store needs.
type roomy struct {
	io.Reader
	room func() error
}

func (r roomy) Read(p []byte) (int, error) {
	if err := r.room(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
