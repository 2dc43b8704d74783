package job

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestParseTime(t *testing.T) {
	const s, m, h = time.Second, time.Minute, time.Hour
	for text, want := range map[string]time.Duration{
		"90": 90 * m, "2:30": 2*m + 30*s, "36:1:2": 36*h + m + 2*s,
		"1-2": 26 * h, "1-2:3": 26*h + 3*m, "1-02:03:04": 26*h + 3*m + 4*s,
		"70s": 70 * s, "1h30m": 90 * m, "1.5H": 90 * m, "2d": 48 * h, "1d12h": 36 * h, "0.5d": 12 * h, "250ms": s / 4,
		"0": 0, "UNLIMITED": 0, "infinite": 0,
	} {
		if got, err := ParseTime(" " + text + " "); err != nil || got != want {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "1.5", "-5", "-5m", "1d-1h", "1:2:3:4", "1-", ":5", "1h30", "soon", "3651d", strings.Repeat("9", 400)} {
		if got, err := ParseTime(text); err == nil {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestFormatTime(t *testing.T) {
	for d, want := range map[time.Duration]string{0: "0s", 1500 * time.Millisecond: "1.5s", 90 * time.Minute: "1h30m", 48 * time.Hour: "2d"} {
		if got := FormatTime(d); got != want {
			t.Errorf("%v: got %q, want %q", d, got, want)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		d := time.Duration(rapid.Int64Range(0, MaxTime.Milliseconds()).Draw(t, "ms")) * time.Millisecond
		if back, err := ParseTime(FormatTime(d)); err != nil || back != d {
			t.Fatalf("%v is written %q and read as %v, %v", d, FormatTime(d), back, err)
		}
	})
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int{
		"0": 0, "500": 500, "500M": 500, "500mb": 500, "4G": 4096, "4g": 4096, "4GB": 4096, "4gb": 4096, "4Gi": 4096,
		"1.5GiB": 1536, "4 GB": 4096, "1500K": 2, "1T": 1 << 20, "2097152B": 2,
	} {
		if got, err := ParseSize(text); err != nil || got != want {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "G", "-1", "4X", "1,5G", "1e3", "4GG", "9999999P"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestParseID(t *testing.T) {
	for text, want := range map[string]ID{
		"lyon-42":     {Site: "lyon", Number: 42},
		"lyon-42.7":   {Site: "lyon", Number: 42, Index: 7, HasIndex: true},
		"gpu-2_b-3.0": {Site: "gpu-2_b", Number: 3, HasIndex: true},
		"last-1":      {Site: "last", Number: 1},
		"42":          {Number: 42},
		"42.7":        {Number: 42, Index: 7, HasIndex: true},
		"last":        {Last: true},
		"last.7":      {Last: true, Index: 7, HasIndex: true},
	} {
		if got, err := ParseID(text); err != nil || got != want || got.String() != text {
			t.Errorf("%q: got %#v, %v", text, got, err)
		}
	}
	if got, err := ParseID("42_7"); err != nil || got.String() != "42.7" {
		t.Errorf("Slurm's form: got %v, %v", got, err)
	}
	for _, text := range []string{"", "lyon", "lyon-", "-42", "0", "Lyon-42", "42.", "42.-1", "4.2.1", "42\n", strings.Repeat("9", 20)} {
		if got, err := ParseID(text); err == nil {
			t.Errorf("%q: got %#v", text, got)
		}
	}
}

func TestCheckSiteName(t *testing.T) {
	for name, ok := range map[string]bool{
		"a": true, "gpu-2_b": true, strings.Repeat("a", 40): true,
		"": false, "2a": false, "Lyon": false, "a.b": false, "a\n": false, strings.Repeat("a", 41): false,
	} {
		if err := CheckSiteName(name); (err == nil) != ok {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func FuzzValues(f *testing.F) {
	for _, seed := range []string{"1-2:3:4", "1d1.5h", "4GiB", "a-b-7.3", "[1-9:2,4]%3", "afterok:1:a-2?singleton"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseTime(text); err == nil && (d < 0 || d > MaxTime) {
			t.Errorf("time %v", d)
		}
		if mb, err := ParseSize(text); err == nil && (mb < 0 || mb > MaxMemMB) {
			t.Errorf("size %d", mb)
		}
		if id, err := ParseID(text); err == nil {
			if back, err := ParseID(id.String()); err != nil || back != id {
				t.Errorf("id %#v comes back as %#v, %v", id, back, err)
			}
		}
		if a, _, err := parseArray(text); err == nil && a != nil {
			if n, ok := a.Number(a.Index(a.Len() - 1)); !ok || n != a.Len()-1 {
				t.Errorf("array %v", a)
			}
		}
		if all, err := parseDependencies(text); err == nil && len(all) == 0 {
			t.Error("no dependency and no error")
		}
	})
}
