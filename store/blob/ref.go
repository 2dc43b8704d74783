package blob

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
)

// MaxInline is the most content that a Ref carries itself.
const MaxInline = 16 << 10

// Sum names content: its SHA-256 in lower-case hexadecimal.
type Sum string

// Valid reports whether s has the form of a sum, which makes it safe as a file name.
func (s Sum) Valid() bool {
	return len(s) == 2*sha256.Size && strings.Trim(string(s), "0123456789abcdef") == ""
}

// Ref stands for some bytes. Small content travels in Data. Larger content is a file named by Sum. The zero Ref is
// empty content.
type Ref struct {
	Size int64  `msgpack:"size,omitempty" json:"size"`
	Data []byte `msgpack:"data,omitempty" json:"data,omitempty"`
	Sum  Sum    `msgpack:"sum,omitempty" json:"sum,omitempty"`
}

// Inline returns a Ref that carries data, which must not be longer than MaxInline.
func Inline(data []byte) Ref { return Ref{Size: int64(len(data)), Data: data} }

// IsZero reports whether r is empty content.
func (r Ref) IsZero() bool { return r.Size == 0 }

// Check refuses a Ref that no honest sender makes.
func (r Ref) Check() error {
	if r.Sum == "" {
		if r.Size != int64(len(r.Data)) || r.Size > MaxInline {
			return fmt.Errorf("content claims %d bytes and carries %d; at most %d travel inline", r.Size, len(r.Data), MaxInline)
		}
		return nil
	}
	if !r.Sum.Valid() || r.Size <= 0 || len(r.Data) > 0 {
		return errors.New("a file has a malformed sum or size")
	}
	return nil
}

// Files returns those of refs whose content is a file.
func Files(refs ...Ref) []Ref {
	var files []Ref
	for _, r := range refs {
		if r.Sum != "" {
			files = append(files, r)
		}
	}
	return files
}
