// Package codec is the one way into and out of msgpack, for messages and for stored records.
//
// The msgpack library trusts its input: eight bytes can make it allocate 64 GiB, and deep nesting overflows the stack.
// Neither can be recovered from. So Decode first walks the data without allocating, and hands the library only what
// is well formed, shallow and of bounded size. Types that pass through here must have no field of interface type.
package codec

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// MaxSize is the longest encoding that Decode accepts.
const MaxSize = 16 << 20

// ErrMalformed is wrapped by every error of Decode.
var ErrMalformed = errors.New("malformed data")

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Encode returns the encoding of v. It refuses what Decode would refuse, so that nothing is stored that cannot be read.
func Encode[T any](v T) ([]byte, error) {
	buf := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buf)
	buf.Reset()
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(buf)
	enc.UseCompactInts(true)
	enc.SetSortMapKeys(true)
	err := enc.Encode(v)
	if err == nil {
		err = scan(buf.Bytes(), entryLimit(reflect.TypeFor[T]()))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot encode %T: %w", v, err)
	}
	return bytes.Clone(buf.Bytes()), nil
}

// Decode fills into from data, which may come from anyone. Unknown fields are ignored, and fields that data lacks are
// left as they are. The result shares no memory with data. After an error into may be partly filled.
func Decode[T any](data []byte, into *T) (err error) {
	if err := scan(data, entryLimit(reflect.TypeFor[T]())); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: %v", ErrMalformed, p)
		}
	}()
	dec := msgpack.GetDecoder()
	dec.Reset(bytes.NewReader(data))
	if err := dec.Decode(into); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	msgpack.PutDecoder(dec)
	return nil
}
