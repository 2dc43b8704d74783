package swf

import (
	"strings"
	"testing"
)

func sound(t *testing.T, text string) {
	log, err := Read(strings.NewReader(text))
	if err != nil {
		return
	}
	for i, j := range log.Jobs {
		if j.Cores < 1 || j.Cores > maxCores || j.Run <= 0 || j.Run > j.Request || j.Request > maxSpan || j.Wait > 2*maxSpan ||
			j.Submit < 0 || j.Submit > 2*maxSpan || i > 0 && j.Submit < log.Jobs[i-1].Submit {
			t.Fatalf("job %d is %+v", i, j)
		}
	}
}

func FuzzSWF(f *testing.F) {
	f.Add(sample)
	f.Fuzz(sound)
}

func FuzzSacct(f *testing.F) {
	f.Add(accounting)
	f.Fuzz(sound)
}
