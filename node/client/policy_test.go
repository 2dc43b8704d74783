package client_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/souk/souk/node/client"
	"github.com/souk/souk/test/expect"
)

func TestAPolicyHasAPathOnlyIfTheNodeWouldFindItThere(t *testing.T) {
	dir := tree(t, map[string]string{"p.ad": "outer", "a/p.ad": "inner", "a/b/empty": ""})
	t.Chdir(dir)
	expect.Must(t, os.Symlink("a/b", "link"))
	open, err := os.Open("p.ad")
	expect.Must(t, err)
	defer open.Close()
	for path, want := range map[string][2]string{
		"p.ad":                               {"outer", filepath.Join(dir, "p.ad")},
		"link/../p.ad":                       {"inner", ""},
		fmt.Sprintf("/dev/fd/%d", open.Fd()): {"outer", ""},
	} {
		if text, absolute, err := client.ReadPolicy(path); err != nil || [2]string{text, absolute} != want {
			t.Errorf("%s gives %q at %q, %v", path, text, absolute, err)
		}
	}
}
