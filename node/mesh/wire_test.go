package mesh

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/souk/souk/node/trust"
)

func TestGoldenFrames(t *testing.T) {
	records, b := []trust.Record{{Body: []byte("B"), Signature: []byte("S")}}, []byte("x")
	const list = "\x91\x82\xa4body\xc4\x01B\xa3sig\xc4\x01S"
	for want, got := range map[string][]byte{
		"\x81\xa7records" + list: framed(greeting{records}),
		"\x84\xa6member\xc3\xa6roster\xc4\x01x\xa9addresses\xc4\x01x\xa9dismissal" + list:                                  framed(welcome{true, b, b, records}),
		"\x83\xa7records" + list + "\xa9addresses" + list + "\xa6report\x83\xa4life\x01\xa6number\x02\xa7payload\xc4\x01x": framed(news{records, records, &report{1, 2, b}}),
		"\x84\xa7refusal\xa2no\xa6absent\xc3\xa7records" + list + "\xa9addresses" + list:                                   framed(admission{"no", true, records, records}),
		"\x85\xa4grid\xc4\x01x\xa4name\xa1n\xa4free\xc3\xa7consent\xc4\x01x\xa7records" + list:                             framed(standing{b, "n", true, b, records}),
		"\x84\xa2id\xc4\x01x\xa6number\x07\xa5addrs\x91\xa3h:1\xa6relays\x91\xc4\x01x":                                     framed(announcement{b, 7, []string{"h:1"}, [][]byte{b}}),
	} {
		if want = string([]byte{0, 0, 0, byte(len(want))}) + want; string(got) != want {
			t.Errorf("the wire format changed:\n got %q\nwant %q", got, want)
		}
	}
}

func TestFramesOfEverySize(t *testing.T) {
	for _, size := range []int{0, 1, frameStart - 1, frameStart, frameStart + 1, 4*frameStart + 1, MaxMessage} {
		payload := bytes.Repeat([]byte("0123456"), size/7+1)[:size]
		data := frame(payload)
		r := bytes.NewReader(append(data, "next"...))
		if got, err := readFrame(r, size); err != nil || !bytes.Equal(got, payload) || r.Len() != len("next") {
			t.Errorf("%d bytes came back as %d, with %d unread: %v", size, len(got), r.Len(), err)
		}
		if _, err := readFrame(bytes.NewReader(data[:len(data)-1]), size); err == nil {
			t.Errorf("a frame of %d bytes was read without its last", size)
		}
		if _, err := readFrame(bytes.NewReader(data), size-1); err == nil {
			t.Errorf("a frame of %d bytes passed a lower limit", size)
		}
	}
}

func FuzzFrames(f *testing.F) {
	records := []trust.Record{{Body: []byte("B")}}
	f.Add(framed(news{records, records, &report{1, 2, nil}}))
	f.Add(framed(admission{Refusal: "no", Records: records}))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		if payload, err := readFrame(bytes.NewReader(data), maxNews); err == nil && !bytes.HasPrefix(data, frame(payload)) {
			t.Fatalf("read the frame %q", payload)
		}
		rereads[greeting](t, data)
		rereads[welcome](t, data)
		rereads[news](t, data)
		rereads[admission](t, data)
		rereads[standing](t, data)
		rereads[announcement](t, data)
		rereads[trust.Request](t, data)
	})
}

// rereads checks that whatever is read as a T can be passed on unchanged.
func rereads[T any](t *testing.T, data []byte) {
	if v, err := ReadValue[T](bytes.NewReader(data), maxNews); err == nil {
		once := framed(v)
		if twice := framed(value(ReadValue[T](bytes.NewReader(once), len(once)))); !bytes.Equal(once, twice) {
			t.Fatalf("%T: %q became %q", v, once, twice)
		}
	}
}

func FuzzLinkMark(f *testing.F) {
	f.Add([]byte("motd\n" + callMark + "12D3KooWPtfLjVRMTJYLVHmJv4KAzf7zybhCYbx6GdStpwihATCB\nrest"))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bytes.NewReader(data)
		_, err := readMark(r, callMark)
		if read := data[:value(r.Seek(0, io.SeekCurrent))]; err == nil && (!bytes.Contains(read, []byte(callMark)) || read[len(read)-1] != '\n') {
			t.Fatalf("took %q for a mark", read)
		}
		if err != nil && bytes.ContainsRune([]byte(err.Error()), 0x1b) {
			t.Fatalf("the error %q is not safe for a terminal", err)
		}
	})
}

func TestAnnouncedAddresses(t *testing.T) {
	got, err := ownAddrs("0.0.0.0:7", []string{"gw.example", " 192.0.2.1:9 ", "[2001:db8::1]", "2001:db8::2"})
	if want := []string{"gw.example:7", "192.0.2.1:9", "[2001:db8::1]:7", "[2001:db8::2]:7"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
	for _, bad := range []string{"", "0.0.0.0", "h:0", "h:65536", "h/p2p-circuit", "fe80::1%eth0"} {
		_, err := ownAddrs("0.0.0.0:7", []string{bad})
		refused(t, err, "cannot announce")
	}
	_, err = ownAddrs("", []string{"h"})
	refused(t, err, "give --listen too")
	if got := value(ownAddrs("0.0.0.0:7", nil)); len(got) == 0 || len(dialable(got)) != len(got) {
		t.Errorf("a node on every interface announces %q", got)
	}
}
