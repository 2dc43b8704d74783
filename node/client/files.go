package client

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"

	"github.com/souk/souk/store/blob"
)

func (c *Client) file(method string, sum blob.Sum) request {
	r := request{method: method, path: "files/" + string(sum)}
	if c.job != "" {
		r.query = url.Values{"job": {c.job}}
	}
	return r
}

// HasFile reports whether the node holds the content with a sum.
func (c *Client) HasFile(ctx context.Context, sum blob.Sum) (bool, error) {
	err := c.do(ctx, c.file(http.MethodHead, sum))
	if hasStatus(err, http.StatusNotFound) {
		return false, nil
	}
	return err == nil, err
}

// PutFile stores content at the node, which refuses it unless it matches ref.
func (c *Client) PutFile(ctx context.Context, ref blob.Ref, content io.Reader) error {
	r := c.file(http.MethodPut, ref.Sum)
	r.body, r.size = content, ref.Size
	return c.do(ctx, r)
}

// Open returns the content that ref stands for. If it does not match ref, reading ends in an error instead of io.EOF.
func (c *Client) Open(ctx context.Context, ref blob.Ref) (io.ReadCloser, error) {
	if err := ref.Check(); err != nil {
		return nil, err
	}
	if ref.Sum == "" {
		return io.NopCloser(bytes.NewReader(ref.Data)), nil
	}
	body, err := c.open(ctx, c.file(http.MethodGet, ref.Sum))
	if err != nil {
		return nil, err
	}
	return &verifier{ReadCloser: body, want: ref, got: newDigest()}, nil
}

// digest works out the Ref of what is written to it, as a file.
type digest struct {
	hash hash.Hash
	size int64
}

func newDigest() *digest { return &digest{hash: sha256.New()} }

func (d *digest) Write(p []byte) (int, error) {
	d.size += int64(len(p))
	return d.hash.Write(p)
}

func (d *digest) sum() blob.Sum { return blob.Sum(hex.EncodeToString(d.hash.Sum(nil))) }

func (d *digest) matches(ref blob.Ref) bool { return d.size == ref.Size && d.sum() == ref.Sum }

type verifier struct {
	io.ReadCloser
	want blob.Ref
	got  *digest
}

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.ReadCloser.Read(p)
	_, _ = v.got.Write(p[:n]) // A hash takes everything.
	if errors.Is(err, io.EOF) && !v.got.matches(v.want) {
		err = fmt.Errorf("the node's copy of file %s is damaged; check its disk and run the task again", v.want.Sum)
	}
	return n, err
}
