package codec

import (
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

const (
	maxDepth      = 32
	timestampType = 0xff
)

var errShort = errors.New("it ends in the middle of a value")

// A level is an array or map that the scan is inside.
type level struct {
	left    uint64 // values still to come
	entries uint64 // what the library may allocate room for
}

func array(n uint64) level { return level{left: n, entries: n} }

// mapping takes a small map for a struct, whose fields need no room of their own.
func mapping(n uint64) level {
	const maxFields = 64
	if n <= maxFields {
		return level{left: 2 * n}
	}
	return level{left: 2 * n, entries: n}
}

// scan checks that data is exactly one value within the limits, whose lists and large maps have maxEntries at most.
func scan(data []byte, maxEntries uint64) error {
	if len(data) > MaxSize {
		return fmt.Errorf("%d bytes is over the limit of %d", len(data), MaxSize)
	}
	var (
		stack   [maxDepth + 1]level
		depth   int
		entries uint64
	)
	stack[0].left = 1
	for depth >= 0 {
		top := &stack[depth]
		if top.left == 0 {
			depth--
			continue
		}
		top.left--
		size, inner, err := measure(data)
		if err != nil {
			return err
		}
		if size+inner.left > uint64(len(data)) {
			return errShort
		}
		data = data[size:]
		if inner.left == 0 {
			continue
		}
		if entries += inner.entries; entries > maxEntries {
			return fmt.Errorf("its lists hold more than %d entries", maxEntries)
		}
		if depth++; depth > maxDepth {
			return fmt.Errorf("it is nested more than %d deep", maxDepth)
		}
		stack[depth] = inner
	}
	if len(data) > 0 {
		return fmt.Errorf("%d bytes follow the value", len(data))
	}
	return nil
}

// measure returns how many bytes the value that starts data claims for itself, and the values nested in it.
func measure(data []byte) (size uint64, inner level, err error) {
	if len(data) == 0 {
		return 0, inner, errShort
	}
	c := data[0]
	switch {
	case msgpcode.IsFixedNum(c):
		return 1, inner, nil
	case msgpcode.IsFixedString(c):
		return 1 + uint64(c&msgpcode.FixedStrMask), inner, nil
	case msgpcode.IsFixedMap(c):
		return 1, mapping(uint64(c & msgpcode.FixedMapMask)), nil
	case msgpcode.IsFixedArray(c):
		return 1, array(uint64(c & msgpcode.FixedArrayMask)), nil
	}
	switch c {
	case msgpcode.Nil, msgpcode.False, msgpcode.True:
		size = 1
	case msgpcode.Uint8, msgpcode.Int8:
		size = 2
	case msgpcode.Uint16, msgpcode.Int16:
		size = 3
	case msgpcode.Uint32, msgpcode.Int32, msgpcode.Float:
		size = 5
	case msgpcode.Uint64, msgpcode.Int64, msgpcode.Double:
		size = 9
	case msgpcode.Str8, msgpcode.Bin8:
		size = 2 + length(data, 1)
	case msgpcode.Str16, msgpcode.Bin16:
		size = 3 + length(data, 2)
	case msgpcode.Str32, msgpcode.Bin32:
		size = 5 + length(data, 4)
	case msgpcode.Array16:
		size, inner = 3, array(length(data, 2))
	case msgpcode.Array32:
		size, inner = 5, array(length(data, 4))
	case msgpcode.Map16:
		size, inner = 3, mapping(length(data, 2))
	case msgpcode.Map32:
		size, inner = 5, mapping(length(data, 4))
	default:
		size, err = measureTimestamp(data)
	}
	return size, inner, err
}

// measureTimestamp accepts the three forms of the only extension in use.
func measureTimestamp(data []byte) (uint64, error) {
	switch {
	case len(data) < 3:
		return 0, errShort
	case data[0] == msgpcode.FixExt4 && data[1] == timestampType:
		return 2 + 4, nil
	case data[0] == msgpcode.FixExt8 && data[1] == timestampType:
		return 2 + 8, nil
	case data[0] == msgpcode.Ext8 && data[1] == 12 && data[2] == timestampType:
		return 3 + 12, nil
	}
	return 0, fmt.Errorf("it holds a value of the unsupported type %#x", data[0])
}

// length reads the big-endian number of width bytes that follows a value's code. If data is cut short the number is
// wrong, but then the value's size exceeds data whatever the number.
func length(data []byte, width int) (n uint64) {
	for _, b := range data[1:min(1+width, len(data))] {
		n = n<<8 | uint64(b)
	}
	return n
}
