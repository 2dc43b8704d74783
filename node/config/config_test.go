package config

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/money"
)

func homeWith(t testing.TB, text string) string {
	home := t.TempDir()
	if err := os.WriteFile(path(home), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return home
}

const full = `name: lyon
lrm: Slurm
listen: 0.0.0.0:7100
announce: [gate.example.org:7100]
cpus: 64
gpus: 2
mem: 1.5G
price: 0.25
gpu_price: 3
work_dir: $SCRATCH/souk

partitions: short, long
account: 0123
qos: normal
default_time: 1:30:00
default_mem: 2000
request_mem: no
setup:
  - module load gcc
  - |
    if true; then
      umask 077
    fi
submit_args: --nice=5 --no-kill
parallel_env: smp
poll: 10s
lost_after: 1h
probe: check-fans --all
probe_every: 1m
cache: 2G
pilots:
  max_queued: 2
  max: 20
  max_cpus: 16
  max_time: 4h
  idle: 2m
attributes:
  ssd: yes
  mhz: 2400
  load: -0.5
  room: 0123
  version: "2"
  tags: [a, 'x"]; cpus = 9', 1]
subcontract: no
margin: 12.5%
users:
  ann:
  bob: {run_as: grid, budget: 2.5}
shared_home: $SCRATCH/door/
`

func TestEveryKeyInEveryForm(t *testing.T) {
	t.Setenv("SCRATCH", "/scratch")
	want := Config{
		Name: "lyon", LRM: "slurm", Listen: "0.0.0.0:7100", Announce: []string{"gate.example.org:7100"},
		CPUs: 64, GPUs: 2, MemMB: 1536, Price: 250_000, GPUPrice: 3_000_000, WorkDir: "/scratch/souk",
		Partitions: []string{"short", "long"}, Account: "0123", QOS: "normal", DefaultTime: 90 * time.Minute, DefaultMemMB: 2000,
		Setup: []string{"module load gcc", "if true; then\n  umask 077\nfi"}, SubmitArgs: []string{"--nice=5", "--no-kill"},
		LostAfter: time.Hour, Probe: "check-fans --all", ProbeEvery: time.Minute, CacheMB: 2048, ParallelEnv: "smp", Poll: 10 * time.Second, Pilots: Pilots{2, 20, 16, 4 * time.Hour, 2 * time.Minute},
		Attributes: `[load = -0.5; mhz = 2400; room = "0123"; ssd = true; tags = {"a", "x\"]; cpus = 9", 1}; version = "2"]`,
		Margin:     125_000, Users: map[string]User{"ann": {RunAs: "ann"}, "bob": {"grid", new(money.Amount(2_500_000))}}, SharedHome: "/scratch/door",
	}
	for form, text := range map[string]string{
		"clean":    full,
		"Windows":  "\ufeff" + strings.ReplaceAll(full, "\n", "\r\n"),
		"spelling": strings.NewReplacer("_", "-", "cpus:", "CPUs:", "pilots:", "Pilots:").Replace(full),
		"markers":  "---\n" + full + "---\n",
	} {
		if got, err := Load(homeWith(t, text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", form, got, err)
		}
	}
}

func TestDefaults(t *testing.T) {
	for _, home := range []string{t.TempDir(), homeWith(t, "# nothing\n"), homeWith(t, "lrm:\npilots:\n")} {
		c, err := Load(home)
		if err != nil || c.LRM != "auto" || c.WorkDir != home+"/work" || !c.RequestMem || c.Pilots.Max != 100 || !c.Subcontract || c.Margin != 100_000 || Check("name", c.Name) != nil {
			t.Errorf("%+v, %v", c, err)
		}
	}
	for host, want := range map[string]string{"Ann's Mac.local": "ann-s-mac", "3f2a": "site-3f2a", "": "site"} {
		if got := siteName(host); got != want {
			t.Errorf("%q gave %q", host, got)
		}
	}
}

func TestUsersAsAList(t *testing.T) {
	for _, text := range []string{"users: [ann, bob]", "users: ann, bob", "users: {ann, bob}"} {
		if c, err := Load(homeWith(t, text)); err != nil || !reflect.DeepEqual(c.Users, map[string]User{"ann": {RunAs: "ann"}, "bob": {RunAs: "bob"}}) {
			t.Errorf("%s: %+v, %v", text, c.Users, err)
		}
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"\npartition: a":                     `:2: unknown key "partition"; did you mean "partitions"?`,
		"memory: 4G":                         `did you mean "mem"?`,
		"idle: 5s":                           `"idle", indented under "pilots"`,
		"pilots:\n  poll: 5s":                `:2: unknown key "poll"; did you mean "poll", not indented?`,
		"colour: red":                        "the keys are account, ",
		"cpus: 1\nCPUS: 2":                   ":2: cpus is already set on line 1",
		"cpus: -1":                           ":1: cpus: ",
		"price: 1,5":                         ":1: price: ",
		"poll: 5":                            "with a unit",
		"listen: 7100":                       "HOST:PORT",
		"lrm: lsf":                           "not one of auto, ",
		"setup:\n- ok\n- echo a: b":          ":3: setup: this takes a single value",
		"setup: {a: b}":                      ":1: setup: ",
		"submit_args: --comment 'a'":         "write a list",
		"work_dir: $SOUK_UNSET/x":            "$SOUK_UNSET is not set",
		"pilots: 4":                          "indented keys",
		"cpus: 1\npilots:\n\tmax: 1":         ":3: ",
		"cpus: 1\ngpus: 1\n\tmem: 1":         ":3: found a tab",
		"cpus: 1\nannounce: [a:1\n\ngpus: 1": ":2: did not find expected ',' or ']'",
		"announce: [a:1\n\n\ngpus: 1":        ":1: did not find",
		"setup: [a,\n  b]\npilots:\n  max: 1\n idle: 2s": ":5: ",
		"margin: 10":                  "as in 10%",
		"shared_home: door":           "absolute",
		"attributes:\n  a: 1\n  A: 2": ":3: attributes: \"A\" is already set on line 2",
		"attributes:\n  cpu-mhz: 1":   ":2: attributes: ",
		"attributes: &a\n  b: [*a]":   "a list of those",
		"attributes:\n  a: [" + strings.Repeat("x,", 2000) + "]": "room for 8192",
		"users:\n  ann:\n    bugdet: 1":                          `:3: users: "ann": "bugdet": unknown key`,
		"users:\n  ann: 100":                                     "budget: 100",
		"users: [ann, -rf]":                                      "cannot name an account",
		"cpus: 1\n# caf\xe9\n":                                   ":2: this line is in another encoding",
		"cpus=8":                                                 ":1: expected lines",
		"cpus: 1\n---\ngpus: 1":                                  ":3: a second document",
		strings.Repeat("#\n", 600000):                            "larger than",
	} {
		if _, err := Load(homeWith(t, text)); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), FileName) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestSetKeepsTheRest(t *testing.T) {
	for _, c := range []struct{ before, key, value, after string }{
		{"# mine", "cpus", "8", "# mine\ncpus: 8\n"},
		{"# top\n\nCPUs: many # half\n\ngpus:   1\n", "cpus", "8", "# top\n\nCPUs: 8 # half\n\ngpus:   1\n"},
		{"gpus: 1\r\n", "listen", "[::1]:0", "gpus: 1\r\nlisten: '[::1]:0'\r\n"},
		{"announce:\n- a:1\n- b:1\n# next\ngpus: 1\n", "announce", "c:1,d:1", "announce: c:1,d:1\n# next\ngpus: 1\n"},
		{`{"gpus": 1, "cpus": 2}`, "cpus", "8", `{"gpus": 1, "cpus": 8}` + "\n"},
		{"", "name", "null", "name: \"null\"\n"},
	} {
		home := homeWith(t, c.before)
		err := Set(home, c.key, c.value)
		if got, _, _ := read(home); err != nil || string(got) != c.after {
			t.Errorf("%q became %q, %v", c.before, got, err)
		}
	}
}

func TestUndo(t *testing.T) {
	for home, want := range map[string]string{t.TempDir(): "", homeWith(t, "cpus: 1\n"): "cpus: 1\n"} {
		if Set(home, "cpus", "many") == nil {
			t.Error("saved a bad value")
		}
		d, err := Edit(home, map[string]string{"cpus": "2"})
		if err != nil || d.Config.CPUs != 2 || d.Save() != nil || d.Undo() != nil {
			t.Fatal(d, err)
		}
		if got, exists, _ := read(home); string(got) != want || exists != (want != "") {
			t.Errorf("left %q", got)
		}
	}
}

// FuzzEdit checks that setting one key of a valid file changes that key alone.
func FuzzEdit(f *testing.F) {
	f.Add(strings.ReplaceAll(full, "$", ""))
	f.Add("  cpus:\n    3\n  setup: |\n    a")
	f.Fuzz(func(t *testing.T, text string) {
		want, err := parse("/h", []byte(text))
		if err != nil {
			return
		}
		want.CPUs = 7
		after, err := withValue([]byte(text), "cpus", "7")
		if err != nil {
			t.Fatal(err)
		}
		// Only an alias of the old value may stop it, and then with an error.
		if got, err := parse("/h", after); !reflect.DeepEqual(got, want) && (err == nil || !strings.Contains(text, "*")) {
			t.Fatalf("%q gives %+v, %v", after, got, err)
		}
	})
}
