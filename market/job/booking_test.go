package job

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseComponents(t *testing.T) {
	for text, want := range map[string]string{
		"a:16,b:8": "[{a 16} {b 8}] 0", "16, 8": "[{ 16} { 8}] 0", "a:2,4": "[{a 2} { 4}] 0", "total:24": "[] 24",
		"total:24,a:1": "stands alone", "a:0": "from 1", ":4": "from 1", "a:4,": "from 1", "A B:4": "site",
		strings.Repeat("1,", MaxParts) + "1": "the most is 64",
	} {
		parts, total, err := ParseComponents(text)
		if got := fmt.Sprint(parts, total, err); !strings.Contains(got, want) {
			t.Errorf("%.40s gives %s", text, got)
		}
	}
}
