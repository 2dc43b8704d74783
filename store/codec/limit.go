package codec

import (
	"reflect"
	"sync"
)

// One byte of input can stand for a whole struct in a list. So the entries of all lists together are capped, at what
// would fill entryBudget if each were the largest that the type has.
const (
	entryBudget  = 64 << 20
	leastEntries = 1 << 18
	mostEntries  = 1 << 21
)

var entryLimits sync.Map // reflect.Type to uint64

func entryLimit(t reflect.Type) uint64 {
	if limit, ok := entryLimits.Load(t); ok {
		return limit.(uint64)
	}
	limit := uint64(min(max(entryBudget/max(1, largestEntry(t, map[reflect.Type]bool{})), leastEntries), mostEntries))
	entryLimits.Store(t, limit)
	return limit
}

// largestEntry returns the size of the largest thing that decoding a t can allocate.
func largestEntry(t reflect.Type, seen map[reflect.Type]bool) (size uintptr) {
	if seen[t] {
		return 0
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Slice, reflect.Array, reflect.Map, reflect.Pointer:
		return max(t.Elem().Size(), largestEntry(t.Elem(), seen))
	case reflect.Struct:
		for field := range t.Fields() {
			if field.IsExported() || field.Anonymous {
				size = max(size, largestEntry(field.Type, seen))
			}
		}
	default:
	}
	return size
}
