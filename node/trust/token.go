package trust

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"strings"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/store/codec"
)

const (
	tokenPrefix = "souk1-"
	maxToken    = 16 << 10
)

// Token is the joiner's half of an invitation. Its tags are short because people copy it by hand.
type Token struct {
	Grid     []byte    `msgpack:"g"`
	Inviter  []byte    `msgpack:"i"`
	Secret   []byte    `msgpack:"s"`
	Contacts []Contact `msgpack:"c"`
}

// Contact is a member that a joiner can dial: the inviter, or one that can pass a request to it.
type Contact struct {
	ID    []byte   `msgpack:"i"`
	Addrs []string `msgpack:"a"` // HOST:PORT
}

// Encode writes the token as one word that needs no quoting in a shell.
func (t Token) Encode() (string, error) {
	data, err := codec.Encode(t)
	if err != nil {
		return "", err
	}
	return tokenText(data), nil
}

func tokenText(data []byte) string {
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(slices.Clip(data), crc32.ChecksumIEEE(data)))
}

// ParseToken reads a token, also one that a mail program has wrapped, indented or quoted.
func ParseToken(text string) (Token, error) {
	notToken := errors.New("this is not an invitation: `souk invite` prints one, which starts with " + tokenPrefix)
	damaged := errors.New("the invitation is cut short or damaged: copy all that `souk invite` printed")
	if len(text) > maxToken {
		return Token{}, notToken
	}
	text = strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.In(r, unicode.Cf, unicode.Quotation_Mark) || r == '>' || r == '`' {
			return -1
		}
		return r
	}, text)
	text, ok := strings.CutPrefix(text, tokenPrefix)
	if !ok {
		return Token{}, notToken
	}
	data, err := base64.RawURLEncoding.DecodeString(text)
	end := len(data) - crc32.Size
	if err != nil || end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return Token{}, damaged
	}
	var t Token
	if codec.Decode(data[:end], &t) != nil || len(t.Grid) != sha256.Size || len(t.Secret) != secretSize || badID(t.Inviter) ||
		len(t.Contacts) == 0 || slices.ContainsFunc(t.Contacts, func(c Contact) bool { return badID(c.ID) }) {
		return Token{}, damaged
	}
	return t, nil
}

func badID(id []byte) bool {
	_, err := peer.IDFromBytes(id)
	return err != nil
}
