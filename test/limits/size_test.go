//go:build !race

package limits

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/mesh"
	"github.com/souk/souk/test/grid"
)

// packed is a small archive of head, and then of fill for so many MiB.
func packed(head, fill string, mib int) string {
	member := func(text string) string {
		var b bytes.Buffer
		w := gzip.NewWriter(&b)
		value(io.WriteString(w, text))
		value(0, w.Close())
		return b.String()
	}
	return member(head) + strings.Repeat(member(strings.Repeat(fill, 1<<20/len(fill))), mib)
}

// aliasBomb is a list of 8 to the power of 30 entries.
func aliasBomb() string {
	text := "[&a0 [x]"
	for i := range 30 {
		text += fmt.Sprintf(", &a%d [%s]", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 8))
	}
	return text + "]"
}

func TestFilesPastALimitAreRefused(t *testing.T) {
	const (
		endless = "\x00" // stands for a file of 8 GiB that begins with what comes before it
		deep    = 1 << 20
	)
	n := capped(t, "site", 384)
	for _, c := range []struct{ file, content, command, says string }{
		{"long.sh", "#!/bin/sh\n" + endless, "spec FILE", "MiB"},
		{"long.yaml", "steps:\n" + endless, "spec FILE", "MiB"},
		{"long.jsdl", "<JobDefinition>" + endless, "spec FILE", "MiB"},
		{"deep.yaml", "steps: " + strings.Repeat("[", deep), "spec FILE", "dep"},
		{"deep.jsdl", strings.Repeat("<a>", deep), "spec FILE", "deep"},
		{"bomb.yaml", "steps: {a: {run: x, send: " + aliasBomb() + "}}", "spec FILE", "bomb.yaml"},
		{"lines", "a\n" + endless, "spec --each-line FILE -- true", "1024 MiB"},
		{"array.sh", "#!/bin/sh\n#SBATCH -a 0-" + fmt.Sprint(job.MaxTasks), "spec FILE", "tasks"},
		{"long.ad", "a = 1\n" + endless, "policy check FILE", "256 KiB"},
		{"deep.ad", "a = " + strings.Repeat("(", 10_000), "policy check FILE", "500"},
		{"site/souk.yaml", "cpus: 1\n" + endless, "up", "MiB"},
		{"site/souk.yaml", "attributes: " + strings.Repeat("[", deep/2), "up", "dep"},
		{"site/souk.yaml", "attributes: {a: " + aliasBomb() + "}", "up", "souk.yaml"},
		{"line.swf", "1 2" + endless, "sim forecast FILE", "too long"},
		{"lines.swf.gz", packed("", "\n", 8<<10), "sim forecast FILE", "lines"},
		{"deep.json", strings.Repeat("[", deep), "sim workflow FILE --site a:1:1", "depth"},
		{"empty.json", `{"workflow": {"specification": {"tasks": [` + strings.Repeat("{},", 4<<20) + "{}]}}}", "sim workflow FILE --site a:1:1", "entries"},
		{"faults.json.gz", packed("[", "{},", 8<<10), "sim faults FILE", "event 1"},
	} {
		text, long := strings.CutSuffix(c.content, endless)
		path := n.Write(c.file, text)
		if long {
			value(0, os.Truncate(path, 8<<30))
		}
		began := time.Now()
		got := n.Try(strings.Fields(strings.Replace(c.command, "FILE", c.file, 1))...)
		t.Logf("%s in %v: %.200s", c.file, time.Since(began).Round(time.Millisecond), got.Stderr)
		// Go exits with 2 when it runs out of memory, too.
		if got.Code == 0 || !strings.HasPrefix(got.Stderr, "souk: ") || !strings.Contains(got.Stderr, c.says) {
			t.Errorf("%s: exit %d, and %.300q does not say %q", c.file, got.Code, got.Stderr, c.says)
		}
		value(0, os.Remove(path))
	}
}

func TestMessagesPastALimitCostOnlyTheirStream(t *testing.T) {
	seller, buyer, f := flooded(t)
	list := func(length int) string {
		return string(binary.BigEndian.AppendUint32([]byte("\x81\xa7catalog\xdd"), uint32(length)))
	}
	for says, payload := range map[string]string{
		"in the middle":  list(1 << 31),
		"entries":        list(4<<20) + strings.Repeat("\xc0", 4<<20),
		"deep":           strings.Repeat("\x91", mesh.MaxMessage),
		"out of range":   list(2000) + strings.Repeat("\x80", 2000),
		"over the limit": "",
	} {
		grid.Await(t, "the refusal that says "+says, func() bool {
			if payload != "" {
				f.Send("seller", []byte(payload))
			} else if stream, err := f.Dial(t.Context(), "seller", "/souk/message/1"); err == nil {
				defer stream.Close()
				_, _ = stream.Write(binary.BigEndian.AppendUint32(nil, mesh.MaxMessage+1))
			}
			time.Sleep(50 * time.Millisecond)
			return strings.Contains(seller.Read("seller/souk.log"), says)
		})
	}
	buyer.Souk("run", "--", "true")
}
