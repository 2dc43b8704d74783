package codec

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"
)

type span struct {
	From int `msgpack:"from"`
	To   int `msgpack:"to"`
}

type record struct {
	Name  string            `msgpack:"name,omitempty"`
	N     int64             `msgpack:"n,omitempty"`
	F     float64           `msgpack:"f,omitempty"`
	Data  []byte            `msgpack:"data,omitempty"`
	Spans []span            `msgpack:"spans,omitempty"`
	Env   map[string]string `msgpack:"env,omitempty"`
	At    time.Time         `msgpack:"at,omitempty"`
	Next  *record           `msgpack:"next,omitempty"`
}

func roundTrip(t rapid.TB, in record) (out record) {
	data, err := Encode(in)
	if err != nil {
		t.Fatal(err)
	}
	if err := Decode(data, &out); err != nil {
		t.Fatal(err)
	}
	for i := range min(len(data), 300) {
		if err := Decode(data[:i], new(record)); !errors.Is(err, ErrMalformed) {
			t.Fatalf("the first %d bytes of %x gave %v", i, data, err)
		}
	}
	return out
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := record{
			Name: rapid.String().Draw(t, "name"),
			N:    rapid.Int64().Draw(t, "n"),
			F:    rapid.Float64().Draw(t, "f"),
			Data: make([]byte, rapid.IntRange(1, 70_000).Draw(t, "data")),
			Env:  rapid.MapOfN(rapid.String(), rapid.String(), 1, 20).Draw(t, "env"),
			At:   time.Unix(rapid.Int64Range(-1e10, 1e11).Draw(t, "s"), rapid.Int64Range(0, 2).Draw(t, "ns")),
			Next: &record{Spans: make([]span, rapid.IntRange(1, 20).Draw(t, "spans"))},
		}
		if out := roundTrip(t, in); !reflect.DeepEqual(in, out) {
			t.Fatalf("got %+v", out)
		}
	})
}

func TestIntegersAreCompact(t *testing.T) {
	data, err := Encode(record{N: 5})
	if got := hex.EncodeToString(data); err != nil || got != "81a16e05" {
		t.Fatal(got, err)
	}
}

func TestManySpansPass(t *testing.T) {
	if out := roundTrip(t, record{Spans: make([]span, 200_000)}); len(out.Spans) != 200_000 {
		t.Fatal(len(out.Spans))
	}
}

func TestUnknownFieldsAreIgnored(t *testing.T) {
	var s span
	if err := Decode([]byte("\x82\xa3new\x91\x81\xa1k\xd6\xff\x00\x00\x00\x01\xa2to\x07"), &s); err != nil || s.To != 7 {
		t.Fatal(s, err)
	}
}

func TestEncodeRefusesWhatCannotBeRead(t *testing.T) {
	if _, err := Encode(make([]byte, MaxSize)); err == nil {
		t.Fatal("encoded more than MaxSize")
	}
}

// unknownList is a record whose one, unknown field is a list of n times entry.
func unknownList(n int, entry string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte("\x81\xa1x\xdd"), uint32(n)), bytes.Repeat([]byte(entry), n)...)
}

func TestRefusals(t *testing.T) {
	for name, data := range map[string][]byte{
		"false array length": []byte("\x81\xa5spans\xdd\xff\xff\xff\xff"),
		"false bytes length": []byte("\x81\xa4data\xc6\xff\xff\xff\xff"),
		"false map length":   []byte("\x81\xa3env\xdf\xff\xff\xff\xff"),
		"deep":               append([]byte("\x81\xa1x"), append(bytes.Repeat([]byte{0x91}, 1<<20), 0)...),
		"trailing bytes":     []byte("\x80\x80"),
		"extension":          []byte("\x81\xa1x\xd6\x01\x00\x00\x00\x00"),
		"wrong type":         []byte("\x81\xa1n\xa1x"),
		"many entries":       unknownList(mostEntries+1, "\x01"),
		"long":               unknownList(MaxSize/32, "\xbf"+string(make([]byte, 31))),
	} {
		if err := Decode(data, new(record)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestLargeEntriesAreFewer(t *testing.T) {
	var wide struct {
		List []struct{ Fields [100]string } `msgpack:"x"`
	}
	if err := Decode(unknownList(leastEntries+1, "\xc0"), &wide); !errors.Is(err, ErrMalformed) || wide.List != nil {
		t.Fatal(len(wide.List), err)
	}
}

func FuzzDecode(f *testing.F) {
	seed, _ := Encode(record{Name: "a", Data: []byte{1}, Spans: []span{{1, 300}}, Env: map[string]string{"k": "v"},
		At: time.Unix(1e9, 5), Next: &record{F: 1}})
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var r record
		if err := Decode(data, &r); err == nil {
			roundTrip(t, r)
		} else if !errors.Is(err, ErrMalformed) {
			t.Fatal(err)
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	data, _ := Encode(record{Name: "lyon-42", N: 1e9, Spans: make([]span, 8), At: time.Unix(1e9, 5)})
	for b.Loop() {
		if err := Decode(data, new(record)); err != nil {
			b.Fatal(err)
		}
	}
}
