package job

import (
	"fmt"
	"testing"
)

func TestNoticesFromFlagsAndDirectives(t *testing.T) {
	for _, c := range []struct {
		script  string
		flags   []string
		want    string
		ignored int
	}{
		{"", []string{"notify=End, fail,end"}, "{[end fail] }", 0},
		{"", []string{"mail-user=ann@example.org"}, "{[] ann@example.org}", 0},
		{"#SBATCH --mail-type=ALL --mail-user=ann@example.org\nx", nil, "{[advice begin end fail] ann@example.org}", 0},
		{"#SBATCH --mail-user=ann@example.org\nx", nil, "{[none] ann@example.org}", 0},
		{"#SBATCH --mail-user=ann@example.org\n#SBATCH --mail-type=BEGIN\n#SBATCH --mail-type=END\nx", nil, "{[begin end] ann@example.org}", 0},
		{"#SBATCH --mail-type=FAIL,TIME_LIMIT_80 --mail-user=<you@example.org>\nx", nil, "{[fail] }", 2},
		{"#SBATCH --mail-type=ALL\nx", []string{"notify=none"}, "{[none] }", 0},
	} {
		d, _ := mustRead(t, source(c.script, c.flags...))
		if got := fmt.Sprint(d.Spec.Notices); got != c.want || len(d.Ignored) != c.ignored {
			t.Errorf("%q %q gave %s and ignored %q", c.script, c.flags, got, d.Ignored)
		}
	}
	for flag, words := range map[string]string{
		"notify=finish":                            "not an event",
		"mail-user=ann":                            "not one mail address",
		"mail-user=a@example.org,b@example.org":    "not one mail address",
		"mail-user=a@example.org\r\nBcc: b@x.test": "not one mail address",
	} {
		_, err := Read(source("", flag))
		wantError(t, err, words)
	}
}
