package job

import (
	"strings"
	"testing"

	"github.com/souk/souk/store/blob"
)

func TestMalformedSavesAreRefused(t *testing.T) {
	file := blob.Ref{Size: 1, Sum: blob.Sum(strings.Repeat("a", 64))}
	check := func(s Saves) error {
		step := Step{Command: []string{"x"}, Need: Resources{CPUs: 1}, Array: Array{{Count: 3, Stride: 1}}, Checkpoint: true, Saves: &s}
		return step.Check()
	}
	if err := check(Saves{Last: []Save{{0, file}, {2, file}}}); err != nil {
		t.Error(err)
	}
	for _, bad := range []Saves{
		{Cost: -1}, {MeanLife: -1}, {Last: []Save{{3, file}}}, {Last: []Save{{-1, file}}}, {Last: []Save{{1, file}, {1, file}}},
		{Last: []Save{{0, blob.Inline([]byte("x"))}}}, {Last: []Save{{0, blob.Ref{Size: 1, Sum: "../x"}}}},
	} {
		if check(bad) == nil {
			t.Errorf("%+v passes", bad)
		}
	}
}
